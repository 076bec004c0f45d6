"""Following a process, and typing into it."""

import hashlib
import random
import threading

import pytest
from rig import wait_until
from towline import ApiError, Client, ConnectionLost, TowlineError
from towline._output import OutputDecoder

LINES = 1_200_000
BURST = "".join(f"{number}\n" for number in range(1, LINES + 1))


def stdout(pages):
    return "".join(page.stdout for page in pages)


@pytest.mark.parametrize("pause", ["true", "sleep 0.3"], ids=["at_once", "later"])
def test_a_follower_gets_all_of_a_burst(launch, pause):
    processes = launch().processes
    pages = list(processes.output(processes.start(f"{pause}; seq {LINES}")))
    assert sum(page.dropped for page in pages) == 0
    assert stdout(pages) == BURST
    assert (pages[-1].next, pages[-1].returncode) == (len(BURST), 0)


def test_a_follower_that_comes_too_late_is_told(launch, caplog):
    processes = launch().processes
    process = processes.start(f"seq {LINES}")
    processes.wait(process)
    pages = list(processes.output(process))
    assert stdout(pages) == BURST[pages[0].dropped :]
    assert f"{pages[0].dropped} bytes of the output of process {process} are lost" in caplog.text


def test_output_is_polled_and_input_posted_behind_a_proxy_that_drops_upgrades(
    launch, connect, relay
):
    processes = connect(relay.url).instance(launch().id).processes
    relay.drops_upgrades = True
    process = processes.start("echo one; head -c1")
    assert next(processes.output(process)).stdout == "one\n"
    processes.write(process, "x")
    assert stdout(processes.output(process)) == "one\nx"


def test_input_is_written_in_order_and_closed(launch):
    processes, data = launch().processes, random.Random(1).randbytes(5_000_000)
    process = processes.start("sha256sum")
    for piece in ["é字\r\n", b"", data]:
        processes.write(process, piece)
    processes.close_stdin(process)
    digest = hashlib.sha256("é字\r\n".encode() + data).hexdigest()
    assert stdout(processes.output(process)) == f"{digest}  -\n"
    processes.close_stdin(process)
    with pytest.raises(TowlineError, match="process_exited"):
        processes.write(process, "late")
    with pytest.raises(ApiError, match="process_not_found"):
        processes.write("none", "x")


def test_a_write_may_end_the_process_but_not_outlast_it(launch):
    processes = launch().processes
    process = processes.start("read code; exit $code")
    processes.write(process, "7\n")
    assert processes.wait(process) == 7
    with pytest.raises(TowlineError, match="process_exited"):
        processes.write(processes.start("head -c1"), bytes(20_000_000))


def test_a_write_that_is_not_read_times_out_despite_pings(launch, frontend, token):
    box = launch("--ping-interval=100ms")
    job = box.processes.start(["sleep", "150"])
    with Client(frontend.url, token, timeout=1) as client, pytest.raises(ConnectionLost):
        client.instance(box.id).processes.write(job, b"x" * 300_000)
    box.processes.kill(job)


def test_a_writer_does_not_leave_a_slow_follower_behind(launch, frontend, token):
    box, text = launch(), BURST * 2
    process = box.processes.start("echo; cat")
    pages = box.processes.output(process)
    next(pages)

    def write():
        with Client(frontend.url, token) as client:
            processes = client.instance(box.id).processes
            processes.write(process, text)
            processes.close_stdin(process)

    writer = threading.Thread(target=write)
    writer.start()
    writer.join(2)
    assert stdout(pages) == text
    writer.join()


def test_what_a_process_cannot_take_is_discarded(launch):
    processes = launch().processes
    process = processes.start("cat; echo end; sleep 300")
    processes.resize(process, 100, 30)
    processes.close_stdin(process)
    processes.write(process, "late")
    assert next(processes.output(process)).stdout == "end\n"
    processes.kill(process)


def test_input_goes_by_websocket_where_its_routes_are_missing(launch, connect, relay):
    processes = connect(relay.url).instance(launch().id).processes
    relay.hides = [b"input", b"eof", b"resize"]
    process = processes.start("wc -c")
    processes.resize(process, 100, 30)
    processes.write(process, bytes(600_000))
    processes.close_stdin(process)
    assert stdout(processes.output(process)) == "600000\n"


def test_a_terminal_is_resized(launch):
    processes = launch().processes
    process = processes.start("read _; stty size", pty=(80, 24))
    processes.resize(process, 132, 50)
    with pytest.raises(ApiError, match="invalid_parameter"):
        processes.resize(process, -1, 50)
    processes.write(process, "\n")
    wait_until(lambda: processes.get(process).status == "exited")
    assert stdout(processes.output(process)) == "\r\n50 132\r\n"


def test_every_next_resumes_between_characters():
    choice = random.Random(5)
    for _ in range(300):
        texts = {channel: "".join(choice.choices("aé字😀", k=12)) for channel in (1, 2)}
        left = {channel: text.encode() for channel, text in texts.items()}
        decoder, channels, pages = OutputDecoder(0), [], []
        while any(left.values()):
            channel, count = choice.choice([1, 2]), choice.randint(1, 5)
            piece, left[channel] = left[channel][:count], left[channel][count:]
            channels += [channel] * len(piece)
            decoder.feed(bytes([channel]) + piece)
            if page := decoder.take():
                pages.append(page)
                given = stdout(pages).encode(), "".join(it.stderr for it in pages).encode()
                assert [*map(len, given)] == [channels[: page.next].count(it) for it in (1, 2)]
        assert [stdout(pages), "".join(page.stderr for page in pages)] == [*texts.values()]


def test_logs_are_the_output_so_far(launch):
    processes = launch().processes
    job = processes.start("echo one; read line; echo two >&2")
    first = next(processes.output(job))
    assert processes.logs(job) == first
    assert (first.stdout, processes.logs(job, after=first.next).stdout) == ("one\n", "")
    processes.close_stdin(job)
    processes.wait(job)
    logs = processes.logs(job)
    assert (logs.stdout, logs.stderr, logs.returncode) == ("one\n", "two\n", 0)
