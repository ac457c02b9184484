import os


class Crash:
    def process_item(self, item):
        if item["title"] == "Page 1" and not os.path.exists("crashed"):
            open("crashed", "w").close()
            os._exit(9)
        return item
