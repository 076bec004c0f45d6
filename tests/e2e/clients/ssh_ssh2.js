// Usage: ssh_ssh2.js HOST PORT USER KEY (files HOME | commands CASES | link NAME)
// Prints what ssh2 observes of an SSH server on this machine, as JSON. The right values, the files
// that HOME holds at first and the CASES are in ../ssh/parity/.

const { randomBytes } = require("node:crypto");
const { once } = require("node:events");
const fs = require("node:fs");
const { promisify } = require("node:util");
const { Client } = require("ssh2");

const [host, port, username, key, task, argument] = process.argv.slice(2);

const promised = (object) =>
  new Proxy({}, { get: (_, name) => name !== "then" && promisify(object[name]).bind(object) });
const code = (action) =>
  action.then(
    () => 0,
    (error) => error.code,
  );
const describe = (found) => [found.mode.toString(8), found.size, found.mtime];
const isLink = (path) => !!fs.lstatSync(path, { throwIfNoEntry: false })?.isSymbolicLink();
const numbers = (count) => [...Array(count).keys()];

async function files(client, home) {
  const [sent, back] = ["sent", "back"].map((name) => `${process.cwd()}/${name}`);
  process.chdir(home);
  const sftp = promised(await promised(client).sftp());
  const write = (path, text, flag = "w") => sftp.writeFile(path, text, { flag });
  const read = (path) => sftp.readFile(path, "utf8");
  const names = async (path) => (await sftp.readdir(path)).map((entry) => entry.filename);
  const readAt = async (handle, offset) => {
    const buffer = Buffer.alloc(10);
    return buffer.toString("utf8", 0, await sftp.read(handle, buffer, 0, 10, offset));
  };
  const seen = {};

  const paths = [".", "many/../new", "dangling"];
  seen.realpath = await Promise.all(paths.map((path) => sftp.realpath(path)));
  const large = randomBytes(3_000_001);
  fs.writeFileSync(sent, large);
  await sftp.fastPut(sent, "large");
  await sftp.fastGet("large", back);
  seen["large file"] = ["large", back].map((path) => fs.readFileSync(path).equals(large));
  await write("résumé 報告", "grüß\r\n");
  seen["non-ASCII"] = [await read("résumé 報告"), (await names(".")).includes("résumé 報告")];

  const found = await sftp.stat("planted");
  seen.stat = [...describe(found), found.uid, found.gid];
  let file = await sftp.open("planted", "r");
  seen.fstat = describe(await sftp.fstat(file));
  seen["read at the end"] = [await readAt(file, 7), await readAt(file, 10)];
  const systems = [await sftp.ext_openssh_statvfs("."), await sftp.ext_openssh_fstatvfs(file)];
  const real = fs.statfsSync(".");
  seen.statvfs = systems.map((it) => it.f_bsize === real.bsize && it.f_blocks === real.blocks);
  const listed = (await names("many")).map(Number).sort((a, b) => a - b);
  seen.listing = `${listed}` === `${numbers(300)}`;
  seen.dots = (await sftp.readdir("open", { full: true })).map((it) => it.filename).sort();
  const entry = (await sftp.readdir(".")).find((it) => it.filename === "planted");
  seen["long name"] = entry.longname.split(/ +/);

  await sftp.mkdir("folder", { mode: 0o750 });
  seen.mkdir = describe(await sftp.stat("folder"))[0];
  await sftp.rename("folder", "moved");
  await sftp.rmdir("moved");
  seen.rmdir = [fs.existsSync("folder"), fs.existsSync("moved")];
  await write("a", "first");
  await write("b", "second");
  await sftp.rename("a", "c");
  seen.rename = [await code(sftp.rename("c", "b")), await read("b"), await read("c")];
  await sftp.ext_openssh_rename("c", "b");
  seen["posix-rename"] = [await read("b"), fs.existsSync("c")];

  await sftp.symlink("planted", "link");
  seen.symlink = [fs.readlinkSync("link"), await sftp.readlink("link"), await read("link")];
  seen.lstat = describe(await sftp.lstat("link")).slice(0, 2);
  await sftp.symlink("nowhere", "broken");
  seen["symlink to nothing"] = [isLink("broken"), isLink("nowhere")];
  await sftp.ext_openssh_hardlink("large", "hard");
  seen["hard link"] = fs.statSync("large").ino === fs.statSync("hard").ino;
  await sftp.ext_copy_data(await sftp.open("large", "r"), 0, 0, await sftp.open("copy", "w"), 0);
  seen["copy-data"] = fs.readFileSync("copy").equals(large);

  await sftp.setstat("b", { size: 2 });
  await sftp.chmod("b", 0o4711);
  await sftp.utimes("b", 1, 2);
  seen.setstat = describe(await sftp.stat("b"));
  file = await sftp.open("b", "r+");
  await sftp.fsetstat(file, { size: 4, mode: 0o600, atime: 3, mtime: 4 });
  seen.fsync = await code(sftp.ext_openssh_fsync(file));
  seen.fsetstat = describe(await sftp.stat("b"));
  await sftp.ext_openssh_lsetstat("link", { atime: 5, mtime: 6 });
  await sftp.ext_openssh_lsetstat("copy", { mode: 0o604 });
  seen.lsetstat = [
    await code(sftp.ext_openssh_lsetstat("link", { mode: 0o600 })),
    await code(sftp.ext_openssh_lsetstat("link", { size: 0 })),
    describe(await sftp.lstat("link")),
    describe(await sftp.stat("link")),
    describe(await sftp.stat("copy"))[0],
  ];
  await write("log", "one", "wx");
  await write("log", "two", "a");
  seen["append and exclusive"] = [await code(write("log", "three", "wx")), await read("log")];

  const handles = await Promise.all(numbers(500).map((n) => sftp.open(`open/${n}`, "w")));
  const fill = (handle, n) => sftp.write(handle, Buffer.from(`${n}`), 0, `${n}`.length, 0);
  await Promise.all(handles.map(fill));
  await Promise.all(handles.map((handle) => sftp.close(handle)));
  const isRight = (n) => fs.readFileSync(`open/${n}`, "utf8") === `${n}`;
  seen["open files"] = numbers(500).filter(isRight).length;

  // Its `expand-path` request is malformed, and ends a session with OpenSSH too.
  seen["home-directory"] = await sftp.ext_home_dir("tester");

  seen.errors = {
    "open a missing file": await code(read("absent")),
    "open a locked file": await code(read("locked")),
    "open under a file": await code(read("planted/a")),
    "open under a tilde": await code(write("~/a", "")),
    "write a folder": await code(write("many", "")),
    "read what is open to write": await code(readAt(await sftp.open("log", "a"), 0)),
    "list a file": await code(sftp.readdir("planted")),
    "stat a loop": await code(sftp.stat("loop")),
    "stat a long name": await code(sftp.stat("x".repeat(300))),
    "readlink a file": await code(sftp.readlink("planted")),
    "realpath under a missing folder": await code(sftp.realpath("absent/a")),
    "mkdir again": await code(sftp.mkdir("many")),
    "rmdir a full folder": await code(sftp.rmdir("many")),
    "remove a folder": await code(sftp.unlink("many")),
    "rename a missing file": await code(sftp.rename("absent", "a")),
    "symlink over a file": await code(sftp.symlink("a", "planted")),
  };
  return seen;
}

function run(client, { command, env, pty, stdin }) {
  const options = { env, pty: pty && { term: "vt220", cols: 100, rows: 30 } };
  return new Promise((resolve, reject) => {
    client.exec(command, options, (error, stream) => {
      if (error) return reject(error);
      const text = (source) => {
        let all = "";
        source.setEncoding("utf8").on("data", (piece) => (all += piece));
        return once(source, "end").then(() => all);
      };
      const end = once(stream, "close").then(([status, signal]) => status ?? signal?.slice(3));
      resolve(Promise.all([text(stream), text(stream.stderr), end]));
      if (stdin !== null) stream.end(stdin);
    });
  });
}

async function commands(client, cases) {
  const seen = {};
  for (const each of JSON.parse(fs.readFileSync(cases))) seen[each.name] = await run(client, each);
  return seen;
}

async function link(client, name) {
  await promised(await promised(client).sftp()).symlink("target", name);
}

async function main() {
  const client = new Client().connect({ host, port, username, privateKey: fs.readFileSync(key) });
  await once(client, "ready");
  client.setNoDelay(true);
  console.log(JSON.stringify(await { files, commands, link }[task](client, argument)));
  client.end();
}

main();
