// Links that log in: `#token=…&instance=…`.
import { check, currentToken, isRefusal, logIn, state } from "./login.ts";
import { href, instanceHref, replace } from "./router.ts";
import { visible } from "./text/format.ts";
import { Dialog, openDialog } from "./ui/dialog.tsx";
import { reportFailure } from "./ui/toasts.tsx";

/**
 * Takes a link out of the address bar, and says whether it has begun to log in with it. `before` is
 * the view that the tab had.
 */
export function followLink(before = href([])): boolean {
  if (!/^#(token|instance)=/.test(location.hash)) return false;
  const fields = new URLSearchParams(location.hash.slice(1));
  const instance = fields.get("instance");
  const current = currentToken();
  const token = fields.get("token") ?? current;
  const enter = () => {
    replace(instance ? instanceHref(instance) : href([]));
    state.value = {};
    return logIn(token, true);
  };
  if (!current || token === current) {
    enter();
    return true;
  }
  replace(before);
  askFirst(current, token, enter).catch(reportFailure);
  return false;
}

/** Anyone can send a link, and what is typed or uploaded after it would go to their sandboxes. */
async function askFirst(
  current: string,
  offered: string | undefined,
  enter: () => Promise<void>,
): Promise<void> {
  const hasEnded = await check(current).then(() => false, isRefusal);
  if (hasEnded) return enter();
  const { tenant } = await check(offered);
  openDialog(
    <Dialog
      title="Switch to another login?"
      action="Switch"
      dismissal="Keep my login"
      onSubmit={enter}
    >
      <p>
        This link has another token, of the tenant <strong>{visible(tenant)}</strong>. Switch only
        if you trust the link: its maker may see what you then type and upload.
      </p>
    </Dialog>,
  );
}
