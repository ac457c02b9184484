-- Queues the done jobs whose revisit fell due by `before`. A repeat queues only others that are
-- due too. Answers `queued`.
--@include call keys counts sets queues
local due = redis.call('ZRANGEBYSCORE', key.revisit_due, '-inf', call.before or now, 'LIMIT', 0, 500)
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
