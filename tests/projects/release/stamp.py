class Stamp:
    def process_item(self, item):
        return item | {"stamp": "mine"}
