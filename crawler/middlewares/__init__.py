"""The middlewares, one subject a file, in the order in which a request meets them.

admission    refuses a job that is past its deadline, or whose host was given up
state        restores what a job's notes hold, and begins the download's state
browser      decides whether to render: before HTTP, and again on seeing what HTTP gave
session      takes the request's session, or brings the common cookies up to date
proxy        decides which proxy
robots       obeys robots.txt, which is fetched by the job's proxy
witness      probes a host whose breaker is open with a URL that worked
retry        retries downloads that are no jobs. For a job, ``policy/failures.py`` decides
refresh      follows a meta refresh, unless it only reloads the page
cookies      sends and keeps cookies
browser      again: opens the page
politeness   waits for the host's permit

``callbacks`` is a spider middleware. ``offline_routes`` is for commands that have no Redis.
"""
