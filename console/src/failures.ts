// Failures, in words that say what to do.
import { ConnectionLost, TowlineError } from "towline";
import { visible } from "./text/format.ts";
import type { IconName } from "./ui/icon.tsx";

interface Explanation {
  icon: IconName;
  title: string;
  advice: string;
}

/** As a sentence. */
export function sentence(message: string): string {
  const text = visible(message.trim());
  // The first word may be a name that has a case of its own.
  const start = /^[a-z]+ /.test(text) ? text.charAt(0).toUpperCase() + text.slice(1) : text;
  return /\w$/.test(start) ? `${start}.` : start;
}

export function messageOf(error: unknown): string {
  if (error instanceof ConnectionLost) {
    return "The connection to Towline failed. Check that it is running, and try again.";
  }
  return sentence(error instanceof Error ? error.message : `${error}`);
}

export function explain(error: unknown): Explanation {
  const said = messageOf(error);
  if (error instanceof ConnectionLost) {
    const advice = "Check your network, and that the frontend is running. This page keeps trying.";
    return { icon: "offline", title: "Cannot reach Towline", advice };
  }
  switch (error instanceof TowlineError && error.reason) {
    case "no_tunnel":
    case "tunnel_lost": {
      const advice = "Check that its executor is running. This page keeps trying.";
      return { icon: "offline", title: "The sandbox is not connected", advice };
    }
    case "insufficient_scope":
      return {
        icon: "lock",
        title: "Your token does not allow this",
        advice: `${said} Ask for a wider token.`,
      };
    case "permission_denied":
      return { icon: "lock", title: "The sandbox's user may not read this", advice: said };
    case "executor_too_old": {
      const advice =
        "Upgrade towline-executor in the sandbox, or stop and start one that was launched.";
      return { icon: "alert", title: "The sandbox's executor is too old for this", advice };
    }
    case "instance_not_found": {
      const advice = "It has been deleted or has expired, or your token is for another.";
      return { icon: "box", title: "There is no such instance", advice };
    }
    case "path_not_found":
      return {
        icon: "file",
        title: "Nothing is at this path",
        advice: "It may have been moved or removed.",
      };
    case "session_not_found":
      return { icon: "agent", title: "This session is no longer kept", advice: "Start a new one." };
    case "process_not_found": {
      const advice = "It has been removed, or the sandbox has restarted since.";
      return { icon: "terminal", title: "This process is gone", advice };
    }
    default:
      return { icon: "alert", title: "That did not work", advice: said };
  }
}
