import generate


def test_the_blocking_half_is_up_to_date():
    written = {path.name: path.read_text(encoding="utf-8") for path in generate.SYNC.glob("*.py")}
    assert written == generate.generate(), "run sdk/python/generate.py"
