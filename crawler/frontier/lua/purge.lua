-- Deletes dead letters. Each of `letters` is {id, class, time of death, ids of its URLs}.
-- The seen set still has those URLs, so `why` is left a note. Answers `purged`.
--@include call keys fates
local generation, purged = tonumber(redis.call('HGET', key.level, 'generation')), 0
for _, letter in ipairs(call.letters) do
  -- The first write frees memory, so the rest pass on a full Redis.
  purged = purged + redis.call('HDEL', key.dead, letter[1])
  if generation and letter[3] >= generation then
    for _, url in ipairs(letter[4]) do set_fate(generation, url, {'purged', letter[2], letter[3]}) end
  end
end
return cmsgpack.pack({purged = purged})
