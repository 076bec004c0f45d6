"""The git helpers, against repositories in the sandbox itself."""

import e2b
import pytest

# The helpers are deprecated in the newest SDK.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def test_a_change_goes_from_one_clone_to_another(either, folder):
    git, files = either.git, either.files
    origin, one, two = (f"{folder}/{name}" for name in ["origin", "one", "two"])
    git.init(origin, bare=True, initial_branch="main")
    git.init(one, initial_branch="main")
    git.configure_user("Test", "test@example.com", scope="local", path=one)
    assert git.get_config("user.name", scope="local", path=one) == "Test"
    files.write(f"{one}/a", "1")
    assert git.status(one).untracked_count == 1
    git.add(one)
    git.commit(one, "Add a")
    git.remote_add(one, "origin", origin)
    assert git.remote_get(one, "origin") == origin
    git.push(one, remote="origin", branch="main")
    git.clone(origin, path=two)

    files.write(f"{one}/a", "2")
    git.add(one, files=["a"])
    git.commit(one, "Change a")
    git.push(one)
    git.pull(two)
    assert files.read(f"{two}/a") == "2"


@pytest.mark.slow
def test_branches_resets_and_errors(either, folder):
    git, files = either.git, either.files
    git.init(folder, initial_branch="main")
    git.set_config("user.name", "Test", scope="local", path=folder)
    git.set_config("user.email", "test@example.com", scope="local", path=folder)
    files.write(f"{folder}/a", "1")
    git.add(folder)
    git.commit(folder, "Add a")

    git.create_branch(folder, "topic")
    branches = git.branches(folder)
    assert (sorted(branches.branches), branches.current_branch) == (["main", "topic"], "topic")
    git.checkout_branch(folder, "main")
    git.delete_branch(folder, "topic")
    for undo in [lambda: git.restore(folder, ["a"]), lambda: git.reset(folder, mode="hard")]:
        files.write(f"{folder}/a", "2")
        assert not git.status(folder).is_clean
        undo()
        assert files.read(f"{folder}/a") == "1"

    git.dangerously_authenticate("name", "word", host="git.example")
    assert "name:word@git.example" in files.read("~/.git-credentials")
    with pytest.raises(e2b.CommandExitException, match="topic"):
        git.checkout_branch(folder, "topic")
    with pytest.raises(e2b.GitUpstreamException):
        git.pull(folder)
