//! SFTP, and the tools that copy over SSH.

use std::fs;
use std::os::unix::fs::MetadataExt;

use towline_tests::{Build, MB, Stack, Workstation, noise};

use super::parity::{ASYNCSSH, PARAMIKO, SSH2, run_client};
use super::start;

/// A script that lists the names, modes and times of the files in a tree.
const DESCRIBE: &str = r#"describe() { (cd "$1"; find . -type f -printf '%p %m %Ts\n' | sort); }"#;

async fn plant_tree(workstation: &Workstation) {
    workstation
        .folder
        .write("tree/deep/er/large", noise(6 * MB + 1));
    workstation.folder.write("tree/résumé 報告.txt", "text\r\n");
    workstation.folder.write("tree/empty", "");
    for number in 0..300 {
        workstation
            .folder
            .write(&format!("tree/many/{number}"), "x");
    }
    workstation
        .run("chmod 751 tree/empty; touch -d 2020-02-02 tree/empty")
        .await;
}

#[tokio::test]
#[ignore = "needs OpenSSH"]
async fn scp_copies_a_tree_there_and_back_with_modes_and_times() {
    let (stack, workstation) = start().await;
    plant_tree(&workstation).await;
    let there = stack.path("new");
    workstation
        .run(&format!("scp -rp tree box:new; diff -r tree {there}"))
        .await;
    workstation
        .run(&format!(
            "{DESCRIBE}
        scp -rp box:{there} back; diff -r tree back
        diff <(describe tree) <(describe back)
        scp -O key.pub box:old; cmp key.pub {there}/../old"
        ))
        .await;
    let output = workstation.run("! scp box:absent . 2>&1").await;
    assert!(output.contains("absent: No such file"), "{output}");
}

#[tokio::test]
#[ignore = "needs OpenSSH"]
async fn sftp_has_every_command_of_the_stock_client() {
    let (stack, workstation) = start().await;
    let (disk, content) = (stack.disk(), noise(MB));
    workstation.folder.write("whole", &content);
    disk.write("resumed", &content[..1000]);
    disk.write("replaced", "old");
    disk.fifo("fifo");
    let batch = "pwd\nmkdir d\nput -f whole d/a\nreput whole resumed\nchmod 4640 d/a\n\
        ln -s a d/soft\nln d/a d/hard\nput whole new\nrename new replaced\n\
        put key.pub gone\nrm gone\nmkdir e\nrmdir e\n-rmdir d\n-get fifo\n\
        cd d\nls -l\ndf\nget soft fetched\n";
    workstation.folder.write("batch", batch);
    let output = workstation.run("sftp -o BatchMode=no -b batch box").await;

    for expected in [disk.root(), "-rwSr-----", "lrwxrwxrwx", "Avail"] {
        assert!(output.contains(expected), "no {expected} in {output}");
    }
    for name in ["d/a", "resumed", "replaced"] {
        assert!(disk.read(name) == content, "{name}");
    }
    assert!(workstation.folder.read("fetched") == content);
    assert_eq!(fs::read_link(disk.path("d/soft")).unwrap(), *"a");
    assert_eq!(fs::metadata(disk.path("d/hard")).unwrap().nlink(), 2);
    assert!(!disk.has("gone") && !disk.has("e") && !disk.has("new"));
    stack.executor.closes_its_files().await;
}

#[tokio::test]
#[ignore = "needs OpenSSH"]
async fn sftp_makes_a_removed_workspace_again() {
    let (stack, workstation) = start().await;
    fs::remove_dir_all(stack.disk().root()).unwrap();
    workstation.run("scp key.pub box:").await;
    assert_eq!(
        stack.disk().text("key.pub"),
        workstation.folder.text("key.pub")
    );
}

#[tokio::test]
#[ignore = "needs OpenSSH and unshare"]
async fn a_full_disk_fails_the_copy() {
    let stack = Stack::with_small_disk(&[]).await;
    let workstation = Workstation::of(&stack).await;
    workstation.folder.write("large", noise(3 * MB));
    let output = workstation.run("! scp large box: 2>&1").await;
    assert!(output.contains("write remote"), "{output}");
}

#[tokio::test]
#[ignore = "needs OpenSSH and rsync"]
async fn rsync_mirrors_a_tree_both_ways() {
    let (stack, workstation) = start().await;
    plant_tree(&workstation).await;
    workstation
        .run(&format!(
            "{DESCRIBE}
        ln -s empty tree/link; rsync -a tree/ box:mirror
        rm -r tree/many; echo more >> tree/deep/er/large; rsync -a --delete tree/ box:mirror
        rsync -a box:mirror/ back; diff -r --no-dereference tree back
        diff <(describe tree) <(describe back)"
        ))
        .await;
    assert!(stack.disk().has("mirror/empty") && !stack.disk().has("mirror/many"));
}

#[tokio::test]
#[ignore = "needs OpenSSH and git"]
async fn git_pushes_and_clones() {
    let (_stack, workstation) = start().await;
    plant_tree(&workstation).await;
    workstation
        .run(
            "ssh box git init -q --bare -b main project.git
        git -C tree init -q -b main; git -C tree add .
        git -C tree -c user.name=Test -c user.email=test@example.com commit -qm First
        git -C tree push -q box:project.git main
        git clone -q box:project.git back; diff -r -x .git tree back",
        )
        .await;
}

#[tokio::test]
#[ignore = "needs tests/released.sh, OpenSSH, Python with asyncssh and paramiko, and Node with ssh2"]
async fn each_library_makes_links_the_right_way_round_in_the_released_executor() {
    let stack = Stack::with_executor(|program, _| program.of(Build::Released)).await;
    let workstation = Workstation::of(&stack).await;
    workstation.register(&stack.api).await;
    for client @ [_, name] in [PARAMIKO, ASYNCSSH, SSH2] {
        run_client(client, &workstation, "link", name).await;
        assert_eq!(fs::read_link(stack.path(name)).unwrap(), *"target");
    }
}
