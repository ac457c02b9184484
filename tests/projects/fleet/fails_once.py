class FailsOnce:
    calls = 0

    def process_item(self, item):
        self.calls += 1
        if self.calls == 1:
            raise OSError("not now")
        return item
