-- Gives each of `hosts` one of the spill lanes from 1 to `count` - 1, in turn, and answers all
-- lanes. The empty host, in lane 0, shows that the spill queue is in use. `clear` starts afresh.
--@include call keys
local lanes, MOST_HOSTS = crawl .. 'spill_lanes', 256
redis.call('DEL', key.room)  -- A first write that passes on a full Redis.
if call.clear then redis.call('DEL', lanes) end
redis.call('HSET', lanes, '', 0)
for _, host in ipairs(call.hosts) do
  local taken = redis.call('HLEN', lanes) - 1
  if taken < MOST_HOSTS and call.count > 1 then
    redis.call('HSETNX', lanes, host, taken % (call.count - 1) + 1)
  end
end
return cmsgpack.pack({lanes = read_hash(lanes)})
