import type { ComponentChildren } from "preact";
import { useId, useLayoutEffect, useRef, useState } from "preact/hooks";
import { Icon, type IconName } from "./icon.tsx";
import { reportFailure } from "./toasts.tsx";

export interface Action {
  label: string;
  icon: IconName;
  isDangerous?: boolean;
  run: () => unknown;
}

interface Props {
  label: string;
  actions: Action[];
  icon?: IconName;
  /** Shown above the actions. */
  heading?: ComponentChildren;
  children?: ComponentChildren;
}

export function Menu({ label, actions, icon = "more", heading, children }: Props) {
  const id = useId();
  const button = useRef<HTMLButtonElement>(null);
  const menu = useRef<HTMLDivElement>(null);
  const items = () => [...(menu.current?.querySelectorAll("button") ?? [])];
  // Each row of a table has a menu, so its items are made only while it is open.
  const [isOpen, setOpen] = useState(false);
  useLayoutEffect(() => items()[0]?.focus(), [isOpen]);
  if (!actions.length && !heading) return <span />;

  const place = () => {
    if (!button.current || !menu.current) return;
    const { top, bottom, right } = button.current.getBoundingClientRect();
    const isLow = bottom > innerHeight * 0.65;
    Object.assign(menu.current.style, {
      right: `${innerWidth - right}px`,
      top: isLow ? "auto" : `${bottom + 4}px`,
      bottom: isLow ? `${innerHeight - top + 4}px` : "auto",
    });
  };
  const move = (event: KeyboardEvent) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!step) return;
    event.preventDefault();
    event.stopPropagation();
    const all = items();
    all.at((all.indexOf(event.target as HTMLButtonElement) + step) % all.length)?.focus();
  };
  const choose = ({ run }: Action) => {
    menu.current?.hidePopover();
    Promise.resolve(run()).catch(reportFailure);
  };
  return (
    <span class="menu-holder">
      <button
        ref={button}
        type="button"
        class={children ? "button" : "button quiet square"}
        aria-label={label}
        aria-haspopup="menu"
        popovertarget={id}
        onClick={place}
      >
        <Icon name={icon} />
        {children}
      </button>
      <div
        ref={menu}
        id={id}
        class="menu"
        role="menu"
        popover="auto"
        onToggle={(event) => setOpen(event.newState === "open")}
        onKeyDown={move}
      >
        {isOpen && heading}
        {isOpen &&
          actions.map((action) => (
            <button
              key={action.label}
              type="button"
              role="menuitem"
              class={action.isDangerous ? "bad" : undefined}
              onClick={() => choose(action)}
            >
              <Icon name={action.icon} />
              {action.label}
            </button>
          ))}
      </div>
    </span>
  );
}
