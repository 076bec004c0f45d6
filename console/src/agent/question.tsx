import { useState } from "preact/hooks";
import { asText, visible } from "../text/format.ts";
import { Button } from "../ui/button.tsx";
import { Icon } from "../ui/icon.tsx";
import { reportFailure } from "../ui/toasts.tsx";
import { CallParts } from "./tool.tsx";
import type { Question } from "./turn.ts";

interface Props {
  question: Question;
  isLive: boolean;
  onAnswer: (answer: unknown) => Promise<void>;
}

export function QuestionView({ question, isLive, onAnswer }: Props) {
  const { text, options, call, answer } = question;
  const [typed, setTyped] = useState("");
  if (answer !== undefined || !isLive) {
    return (
      <p class="row settled">
        <Icon name="user" />
        <span class="clipped">{visible(text)}</span>
        {answer && <strong class="clipped">{visible(answer)}</strong>}
      </p>
    );
  }
  // A request for permission takes only its options.
  const takesText = !call.id || !options.length;
  return (
    <section class="card question" aria-label="Question">
      <h3>{visible(text)}</h3>
      <div class="parts">
        <CallParts call={call} isWhole />
      </div>
      <form
        class="toolbar"
        onSubmit={(event) => {
          event.preventDefault();
          onAnswer(typed).catch(reportFailure);
        }}
      >
        {options.map((option, at) => (
          <Button key={at} onClick={() => onAnswer(option)}>
            {visible(asText(option))}
          </Button>
        ))}
        {takesText && (
          <input
            aria-label="Your answer"
            placeholder={options.length ? "Or type an answer" : "Type an answer"}
            value={typed}
            required
            onInput={(event) => setTyped(event.currentTarget.value)}
          />
        )}
        {typed && (
          <Button type="submit" kind="primary">
            Answer
          </Button>
        )}
      </form>
    </section>
  );
}
