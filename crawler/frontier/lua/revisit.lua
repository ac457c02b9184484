-- Queues the done jobs whose revisit fell due by `before`. A repeat queues only others that are
-- due too. Answers `queued`.
-- Under a budget it takes two calls: `only_lists` answers the jobs that are `due`, and the next queues
-- the members that are `chosen`, and has those that are `put_off` wait `until` then.
--@include call keys counts sets queues
local due = redis.call('ZRANGEBYSCORE', key.revisit_due, '-inf', call.before or now, 'LIMIT', 0, 500)
if call.only_lists then
  for i, member in ipairs(due) do
    due[i] = cmsgpack.unpack(redis.call('HGET', key.revisits, member))
    due[i][ENTRY] = make_entry(id_of(due[i][ENTRY]), now, 0, '')
  end
  return cmsgpack.pack({due = due})
elseif call.chosen then
  due = {}
  for _, member in ipairs(call.chosen) do
    -- Another worker may have been first.
    local at = tonumber(redis.call('ZSCORE', key.revisit_due, member))
    if at and at <= (call.before or now) then due[#due + 1] = member end
  end
  for _, member in ipairs(call.put_off) do
    redis.call('ZADD', key.revisit_due, 'XX', 'GT', call['until'], member)
  end
end
for _, member in ipairs(due) do
  redis.call('ZREM', key.revisit_due, member)
  -- So that a link to it, in a run that has not seen it yet, makes no second job.
  add(open_set(key.seen(call.generation), call.bloom), member)
  local job = cmsgpack.unpack(redis.call('HGET', key.revisits, member))
  job[ENTRY] = make_entry(id_of(job[ENTRY]), now, 0, payload_of(job[ENTRY]))
  push(job)
  redis.call('HDEL', key.revisits, member)
end
count('level', 'added', #due)
save_sets()
save_counts()
return cmsgpack.pack({queued = #due})
