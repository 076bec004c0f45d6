//! OpenSSH's own clients, and sshfs.

use super::Server;

#[tokio::test]
#[ignore = "needs OpenSSH's server and unshare"]
async fn a_tilde_leads_to_the_same_place_or_fails() {
    let script = r#"
        mkdir tree; echo text > tree/file
        scp tree/file 'box:~'; scp tree/file 'box:~/a'; scp tree/file 'box:~tester/b'
        scp -r tree 'box:~/c'; scp -r tree 'box:~tester/d'; scp -O tree/file 'box:~/e'
        scp 'box:~/a' 'box:~tester/b' tree; cat tree/a tree/b
        scp tree/file 'box:~stranger' || echo refused
        scp -r tree 'box:~stranger/f' || echo refused
        for command in 'put tree/file ~/g' 'put -r tree ~/h' 'mkdir ~/i'; do
            sftp -b - box <<< "$command" > /dev/null || echo refused
        done"#;
    for server in Server::both().await {
        let output = server.workstation.run(script).await;
        assert_eq!(
            output,
            ["text\n".repeat(2), "refused\n".repeat(5)].concat(),
            "{}",
            server.name
        );
        let names = server.at_home("ls | xargs; echo */*").await;
        assert_eq!(names, "a b c d e file\nc/file d/file\n", "{}", server.name);
    }
}

#[tokio::test]
#[ignore = "needs OpenSSH's server and unshare"]
async fn sftp_is_offered_the_same_extensions_and_uses_them() {
    let script = r#"
        printf '%s\n' 'put key.pub a' 'cp a b' 'ln -s a link' 'chown -h 1000 link' 'ls -l b*' > batch
        sftp -vv -b batch box 2> log | tail -n 1 | awk '{print $3, $4}'
        grep -o 'Server supports extension.*' log | sort"#;
    let [openssh, towline] = Server::both().await;
    let output = openssh.workstation.run(script).await;
    assert!(
        output.starts_with("tester testers\n") && output.contains("lsetstat"),
        "{output}"
    );
    assert_eq!(towline.workstation.run(script).await, output);
    assert_eq!(towline.at_home("cmp a b; readlink link").await, "a\n");
}

#[tokio::test]
#[ignore = "needs OpenSSH's server and unshare"]
async fn output_that_is_no_longer_read_is_a_broken_pipe_to_its_writer_alone() {
    // Input stays open, since a client that has none left closes the channel by itself.
    let script = r#"
        mkfifo open; exec <> open; ssh box true
        breaks() {
            ssh box 'yes; echo $? > first; trap "" PIPE; yes 2> /dev/null; exit 4$?' |
                head -n 1 || echo $? $(ssh box cat first)
        }
        breaks; master; breaks; breaks"#;
    for server in Server::both().await {
        let output = server.workstation.run(script).await;
        assert_eq!(output, "y\n41 141\n".repeat(3), "{}", server.name);
    }
}

#[tokio::test]
#[ignore = "needs OpenSSH's server, root, sshfs and /dev/fuse"]
async fn sshfs_leaves_the_same_files() {
    // The mount is in a namespace of its own, so none outlives the test.
    let script = r#"
        mkdir mount
        sshfs -f box: mount &
        trap 'cd "$WORKSTATION"; umount --lazy mount' EXIT
        await 'mountpoint -q mount'; cd mount; umask 022
        mkdir d; seq 100000 > d/a; echo more >> d/a; chmod 600 d/a; ln -s a d/soft; ln d/a d/hard
        echo old > b; cp d/soft c; mv c b; truncate -s 4 b; touch -d @1000 b
        readlink d/soft; tail -n 1 d/soft; stat -c '%s %Y' b; ls -a d | xargs; df . > /dev/null
        for number in {1..500}; do exec {file}> "open$number"; done; echo last >&$file"#;
    let [openssh, towline] = Server::both().await;
    for server in [&openssh, &towline] {
        server.workstation.folder.write("script", script);
        let output = server
            .workstation
            .run("export -f await; unshare --mount bash -e script")
            .await;
        assert_eq!(
            output, "a\nmore\n4 1000\n. .. a hard soft\n",
            "{}",
            server.name
        );
    }
    assert_eq!(towline.disk().await, openssh.disk().await);
}
