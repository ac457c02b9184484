-- Counters, written once a call. `level` says what is there now, `tally` what this run has done.
local changes = {level = {}, tally = {}}
-- By pool, the change in its queued jobs.
local queued = {}

local function count(hash, field, by)
  local fields = changes[hash]
  fields[field] = (fields[field] or 0) + by
end

local function save_counts()
  for pool, by in pairs(queued) do
    count('level', 'queued', by)
    count('level', 'queued:' .. pool, by)
  end
  for hash, fields in pairs(changes) do
    for field, by in pairs(fields) do
      if by ~= 0 then redis.call('HINCRBY', key[hash], field, digits(by)) end
    end
  end
end
