-- What outlasts a run, and a reset, on the crawl's first shard:
--   runs:history   the reports of its last runs, as JSON by run id
--   runs:endings   the ids of the runs that are over, and whose ending has steps left
--   runs:ID        one run's sheet: `reason:NAME`, `stats:WORKER` and `beat:WORKER`, `expect`, and once
--                  it is over `run`, `tally`, `progress`, `announced`, and the ending's `owner` and `until`
local history, endings = crawl .. 'runs:history', crawl .. 'runs:endings'
local function sheet(id) return crawl .. 'runs:' .. id end
