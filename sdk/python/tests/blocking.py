"""Lets a test that is written for `Client` drive `AsyncClient`."""

import inspect


class Blocking:
    def __init__(self, target, loop):
        self._target = target
        self._loop = loop

    def __getattr__(self, name):
        value = getattr(self._target, name)
        if inspect.ismethod(value):
            return lambda *args, **options: self._settle(value(*args, **options))
        return self._settle(value)

    def __enter__(self):
        return self.__getattr__("__aenter__")()

    def __exit__(self, *error):
        return self.__getattr__("__aexit__")(*error)

    def _settle(self, value):
        if inspect.iscoroutine(value):
            value = self._loop.run_until_complete(value)
        if inspect.isasyncgen(value):
            return self._iterate(value)
        return Blocking(value, self._loop) if type(value).__name__.startswith("Async") else value

    def _iterate(self, generator):
        try:
            while True:
                yield self._loop.run_until_complete(anext(generator))
        except StopAsyncIteration:
            return
        finally:
            if not self._loop.is_closed():
                self._loop.run_until_complete(generator.aclose())
