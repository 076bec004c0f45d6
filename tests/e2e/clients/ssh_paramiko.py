"""Usage: ssh_paramiko.py HOST PORT USER KEY (files HOME | commands CASES | link NAME)

Prints what paramiko observes of an SSH server on this machine, as JSON. The right values, the
files that HOME holds at first and the CASES are in ../ssh/parity/.
"""

import io
import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import paramiko


class Sftp(paramiko.SFTPClient):
    """Keeps the last status code, which paramiko's exceptions leave out."""

    def _convert_status(self, msg):
        self.code = int.from_bytes(msg.get_remainder()[:4], "big")
        super()._convert_status(msg)


def files(client, home):
    os.chdir(home)
    sftp, seen = Sftp.from_transport(client.get_transport()), {}

    def code(action, *arguments):
        try:
            action(*arguments)
        except OSError:
            return sftp.code
        return 0

    def write(path, text, mode="w"):
        with sftp.open(path, mode) as file:
            file.write(text)

    def read(path):
        with sftp.open(path) as file:
            return file.read().decode()

    def describe(found):
        return [f"{found.st_mode:o}", found.st_size, found.st_mtime]

    seen["realpath"] = [sftp.normalize(path) for path in (".", "many/../new", "dangling")]
    large, back = os.urandom(3_000_001), io.BytesIO()
    sftp.putfo(io.BytesIO(large), "large")
    sftp.getfo("large", back)
    seen["large file"] = [Path("large").read_bytes() == large, back.getvalue() == large]
    write("résumé 報告", "grüß\r\n")
    seen["non-ASCII"] = [read("résumé 報告"), "résumé 報告" in sftp.listdir()]

    found = sftp.stat("planted")
    seen["stat"] = [*describe(found), found.st_uid, found.st_gid]
    with sftp.open("planted") as file:
        seen["fstat"] = describe(file.stat())
        file.seek(7)
        seen["read at the end"] = [file.read(10).decode(), file.read(10).decode()]
    seen["listing"] = sorted(map(int, sftp.listdir("many"))) == list(range(300))
    entry = next(entry for entry in sftp.listdir_attr() if entry.filename == "planted")
    seen["long name"] = entry.longname.split()

    sftp.mkdir("folder", 0o750)
    seen["mkdir"] = f"{sftp.stat('folder').st_mode:o}"
    sftp.rename("folder", "moved")
    sftp.rmdir("moved")
    seen["rmdir"] = [os.path.exists("folder"), os.path.exists("moved")]
    write("a", "first")
    write("b", "second")
    sftp.rename("a", "c")
    seen["rename"] = [code(sftp.rename, "c", "b"), read("b"), read("c")]
    sftp.posix_rename("c", "b")
    seen["posix-rename"] = [read("b"), os.path.exists("c")]

    sftp.symlink("planted", "link")
    seen["symlink"] = [os.readlink("link"), sftp.readlink("link"), read("link")]
    seen["lstat"] = describe(sftp.lstat("link"))[:2]
    sftp.symlink("nowhere", "broken")
    seen["symlink to nothing"] = [os.path.islink("broken"), os.path.islink("nowhere")]

    sftp.truncate("b", 2)
    sftp.chmod("b", 0o4711)
    sftp.utime("b", (1, 2))
    seen["setstat"] = describe(sftp.stat("b"))
    with sftp.open("b", "r+") as file:
        file.truncate(4)
        file.chmod(0o600)
        file.utime((3, 4))
    seen["fsetstat"] = describe(sftp.stat("b"))
    write("log", "one", "wx")
    write("log", "two", "a")
    seen["append and exclusive"] = [code(write, "log", "three", "wx"), read("log")]

    handles = [sftp.open(f"open/{number}", "w") for number in range(500)]
    for number, file in enumerate(handles):
        file.set_pipelined()
        file.write(str(number))
        file.close()
    seen["open files"] = sum(Path(f"open/{n}").read_text() == str(n) for n in range(500))

    with sftp.open("log", "a") as file:
        wrong_way = code(
            sftp._request, paramiko.sftp.CMD_READ, file.handle, paramiko.sftp.int64(0), 1
        )
    seen["errors"] = {
        "open a missing file": code(read, "absent"),
        "open a locked file": code(read, "locked"),
        "open under a file": code(read, "planted/a"),
        "open under a tilde": code(write, "~/a", ""),
        "write a folder": code(write, "many", ""),
        "read what is open to write": wrong_way,
        "list a file": code(sftp.listdir, "planted"),
        "stat a loop": code(sftp.stat, "loop"),
        "stat a long name": code(sftp.stat, "x" * 300),
        "readlink a file": code(sftp.readlink, "planted"),
        "realpath under a missing folder": code(sftp.normalize, "absent/a"),
        "mkdir again": code(sftp.mkdir, "many"),
        "rmdir a full folder": code(sftp.rmdir, "many"),
        "remove a folder": code(sftp.remove, "many"),
        "rename a missing file": code(sftp.rename, "absent", "a"),
        "symlink over a file": code(sftp.symlink, "a", "planted"),
    }
    return seen


def run(client, case):
    channel = client.get_transport().open_session()
    channel.update_environment(case["env"] or {})
    if case["pty"]:
        channel.get_pty("vt220", 100, 30)
    channel.exec_command(case["command"])
    with ThreadPoolExecutor() as pool:
        stdout = pool.submit(channel.makefile("rb").read)
        stderr = pool.submit(channel.makefile_stderr("rb").read)
        if case["stdin"] is not None:
            channel.sendall(case["stdin"].encode())
            channel.shutdown_write()
    status = channel.recv_exit_status()
    return [stdout.result().decode(), stderr.result().decode(), status]


def commands(client, cases):
    return {case["name"]: run(client, case) for case in json.loads(Path(cases).read_text())}


def link(client, name):
    client.open_sftp().symlink("target", name)


host, port, user, key, task, argument = sys.argv[1:]
with paramiko.SSHClient() as client:
    client.set_missing_host_key_policy(paramiko.AutoAddPolicy())
    client.connect(host, int(port), user, key_filename=key, allow_agent=False, look_for_keys=False)
    print(json.dumps({"files": files, "commands": commands, "link": link}[task](client, argument)))
