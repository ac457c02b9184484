-- Counts one page of a shard's delayed jobs or dead letters (`of`), from `cursor`. Changes nothing.
-- Answers the next `cursor`, '0' after the last page, and the counts by `pools` and by `failures`.
--@include call keys queues
local FAILURE = 6
local is_dead = call.of == 'dead'
local page = redis.call(is_dead and 'HSCAN' or 'ZSCAN', key[call.of], call.cursor, 'COUNT', 500)
local pools, failures = {}, {}
for i = is_dead and 2 or 1, #page[2], 2 do
  local job = cmsgpack.unpack(page[2][i])
  pools[job[POOL]] = (pools[job[POOL]] or 0) + 1
  if is_dead then failures[job[FAILURE]] = (failures[job[FAILURE]] or 0) + 1 end
end
return cmsgpack.pack({cursor = page[1], pools = pools, failures = failures})
