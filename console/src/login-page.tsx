import { useState } from "preact/hooks";
import { isTransient } from "towline";
import { messageOf } from "./failures.ts";
import { pause, useTask } from "./load.ts";
import { logIn, logInAgain } from "./login.ts";
import { hasReason } from "./sdk.ts";
import { Button } from "./ui/button.tsx";
import { Logo } from "./ui/icon.tsx";
import { Failed, Notice } from "./ui/states.tsx";

export function LoginPage({ failure }: { failure: unknown }) {
  const [isBusy, setBusy] = useState(false);
  useTask(
    async (signal) => {
      await pause(3000, signal);
      if (isTransient(failure) && !signal.aborted) await logInAgain();
    },
    [failure],
  );
  if (isTransient(failure)) return <Failed error={failure} retry={logInAgain} />;

  const submit = async (form: HTMLFormElement) => {
    const pasted = `${new FormData(form).get("token")}`;
    setBusy(true);
    // A whole link will do, as will a token that a terminal has wrapped.
    await logIn((/#token=([^&]*)/.exec(pasted)?.[1] ?? pasted).replace(/\s/g, ""));
    setBusy(false);
  };
  const refusal = refusalOf(failure);
  return (
    <main class="login">
      <form
        class="card"
        onSubmit={(event) => {
          event.preventDefault();
          submit(event.currentTarget);
        }}
      >
        <Logo />
        <h1>Log in to Towline</h1>
        {refusal && <Notice tone="warn">{refusal}</Notice>}
        <p class="muted">
          Open the link that <code>towline dev</code> or <code>towline console</code> prints, or
          paste a token from <code>towline-frontend token</code>.
        </p>
        <label class="field">
          <span>Token</span>
          <input name="token" type="password" autocomplete="off" required />
        </label>
        <Button type="submit" kind="primary" busy={isBusy}>
          Log in
        </Button>
      </form>
    </main>
  );
}

function refusalOf(failure: unknown): string | undefined {
  if (hasReason(failure, "missing_token")) return undefined;
  if (hasReason(failure, "token_expired")) return "Your token has expired. Log in with a new one.";
  if (hasReason(failure, "token_revoked")) return "Your token was revoked. Log in with a new one.";
  if (hasReason(failure, "invalid_token")) {
    return "That token is not valid here. Check that it is whole, and is for this frontend.";
  }
  return messageOf(failure);
}
