// Usage: onion.js URL ID ANSWER TURNS, where TURNS is a JSON list of [prompt, options].
// Answers every question with ANSWER, and prints what it was told, as JSON.

const { connect } = require("connectonion");
const WebSocket = require("ws");

const [url, instance, answer, turns] = process.argv.slice(2);

async function main() {
  const agent = connect(instance, { directUrl: url, wsCtor: WebSocket });
  const shown = (type) => agent.ui.filter((item) => item.type === type);
  let answered = 0;
  agent.onMessage = () => {
    for (; answered < shown("ask_user").length; answered++) {
      agent.send({ type: "ASK_USER_RESPONSE", answer });
    }
  };

  const replies = [];
  for (const [prompt, options] of JSON.parse(turns)) {
    replies.push((await agent.input(prompt, options)).text);
    // As after a page reload: the next turn has the same session and a new socket.
    await agent.reconnect();
  }
  const told = {
    replies,
    questions: shown("ask_user").map((item) => [item.text, item.options]),
    tools: shown("tool_call").map((item) => [item.name, item.status]),
  };
  // The client leaves timers running.
  process.stdout.write(JSON.stringify(told), () => process.exit());
}

main();
