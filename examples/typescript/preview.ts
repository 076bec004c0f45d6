// Tests the project in ./site in a new sandbox, and serves it until you press Enter.
import { once } from "node:events";
import { Client } from "towline";

const image = process.argv[2] ?? "busybox";
await using box = await new Client().create({ image, network: "none", ttl: "1h" });
await box.files.uploadTree("site", ".", { gitignore: true });

for await (const event of box.execStream("sh test.sh", { timeout: 60 })) {
  if (event.type !== "exit") process[event.type].write(event.data);
  else if (event.returncode !== 0) throw new Error("the tests failed");
}

await box.processes.start("httpd -f -p 8000");
const { url } = await box.previews.create(8000);
console.log(`Open ${url} and then press Enter to delete the sandbox`);
await once(process.stdin, "data");
process.stdin.destroy();
