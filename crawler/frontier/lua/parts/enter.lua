-- Moves the shard on to the caller's `run`, and forgets the last. False if a later run has begun.
local function enter_run()
  local current = redis.call('HMGET', key.level, 'run', 'generation')
  local run, generation = tonumber(current[1]), tonumber(current[2])
  if run and run >= call.run then return run == call.run end
  if run then redis.call('RPUSH', key.garbage, key.once(run)) end
  if generation and generation ~= call.generation then
    redis.call('RPUSH', key.garbage, key.seen(generation), key.delivered(generation), key.fates(generation))
  end
  redis.call('UNLINK', crawl .. 'budget', key.tally, key.skips)
  redis.call('HSET', key.level, 'run', call.run, 'generation', call.generation)
  return true
end
