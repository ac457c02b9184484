-- The lease on the ending of a `run` that is over. By `step`:
--   take     take or renew the lease on the earliest ending, and answer its `sheet`, and how many
--            live workers are `late` with their last stats
--   save     keep `progress` and renew the lease; with `report`, also put that in the history
--   release  give the lease up
--   done     the ending has no step left, and has `announced` that verdict
-- Accepted if the caller has the lease. Answers how many endings are `due`.
--@include call keys history
redis.call('DEL', key.room)  -- A first write that passes on a full Redis.
local id = call.run or redis.call('ZRANGE', endings, 0, 0)[1]
local reply = {accepted = false, late = 0, now = now}

local function record(report)
  redis.call('HSET', history, id, report)
  local ids = redis.call('HKEYS', history)
  table.sort(ids, function(a, b) return tonumber(a) > tonumber(b) end)
  for place, old in ipairs(ids) do
    -- Only the last run can be reopened.
    if tonumber(old) < tonumber(id) then redis.call('UNLINK', sheet(old)) end
    if place > call.kept then redis.call('HDEL', history, old) end
  end
end

local function count_late()
  local ended = tonumber(cjson.decode(reply.sheet.run).ended)
  for _, worker in ipairs(redis.call('ZRANGEBYSCORE', key.workers, now, '+inf')) do
    local beat = tonumber(reply.sheet['beat:' .. worker])
    if beat and beat <= ended then reply.late = reply.late + 1 end
  end
end

if id and redis.call('ZSCORE', endings, id) then
  local owner, held_until = unpack(redis.call('HMGET', sheet(id), 'owner', 'until'))
  reply.accepted = owner == call.worker
                   or (call.step == 'take' and (tonumber(held_until) or 0) < now)
end
if reply.accepted then
  local held_until = call.step == 'release' and 0 or now + call.lease
  redis.call('HSET', sheet(id), 'owner', call.worker, 'until', held_until)
  if call.progress then redis.call('HSET', sheet(id), 'progress', call.progress) end
  if call.report then record(call.report) end
  if call.step == 'done' then redis.call('ZREM', endings, id) end
  if call.announced then redis.call('HSET', sheet(id), 'announced', call.announced) end
  if call.step == 'take' then
    reply.sheet = read_hash(sheet(id))
    count_late()
  end
end
reply.due = redis.call('ZCARD', endings)
return cmsgpack.pack(reply)
