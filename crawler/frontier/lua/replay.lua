-- Queues dead letters again. Each of `letters` is {the letter's id, and then the job as it
-- begins again: {id, host, pool, priority, payload with a fresh budget}, its member}.
-- A letter that is gone is passed over, so a repeat changes nothing. Answers `replayed`.
--@include call keys counts queues fates
local DIED_AT, FAILURE = 5, 6
local replayed, run = 0, tonumber(redis.call('HGET', key.level, 'run')) or math.huge
local generation = redis.call('HGET', key.level, 'generation')
for _, letter in ipairs(call.letters) do
  local packed = redis.call('HGET', key.dead, letter[1])
  if packed then
    local job = cmsgpack.unpack(packed)
    local id, host, pool, priority, payload = unpack(letter[2])
    push({host, pool, priority, make_entry(id, now, 0, payload)})
    if generation then clear_fate(generation, id) end
    redis.call('HSET', key.replayed, id, letter[3])
    -- Its run counts it by how it ends in the end.
    if job[DIED_AT] >= run then count('tally', 'replayed:' .. job[FAILURE], 1) end
    redis.call('HDEL', key.dead, letter[1])
    replayed = replayed + 1
  end
end
count('level', 'added', replayed)
save_counts()
return cmsgpack.pack({replayed = replayed})
