from tests.projects.download.shopper import Shopper


class RejoiningShopper(Shopper):
    name = "shopper"

    def session_lost(self, request):
        yield self.log_in(request.meta["user"])
