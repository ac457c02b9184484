-- A set that is a Bloom filter. See sets.lua.
-- One bitmap of 64 KiB, less the string's header, holds all bits of a member.
local PART_BITS = (65536 - 16) * 8

-- Each layer takes twice the members at half the error, so the errors sum to less than the stated.
local function bloom_layers(set)
  if not set.layers or set.size >= set.room then
    local capacity, error, first = set.capacity, set.error / 2, 0
    set.layers, set.room = {}, 0
    repeat
      local parts = math.ceil(-capacity * math.log(error) / math.log(2) ^ 2 / PART_BITS)
      local probes = math.ceil(-math.log(error) / math.log(2))
      table.insert(set.layers, {first = first, parts = parts, probes = probes})
      set.room, first = set.room + capacity, first + parts
      capacity, error = capacity * 2, error / 2
    until set.room > set.size
    set.parts = first
  end
  return set.layers
end

local function bloom_bits(set, layer, member, write)
  local digest = redis.sha1hex(member)
  local function word(i) return tonumber(string.sub(digest, i * 8 + 1, i * 8 + 8), 16) end
  local part = set.name .. ':' .. (layer.first + word(0) % layer.parts)
  local position, step, fields = word(1), word(2), {}
  for i = 1, layer.probes do
    position, step = (position + step) % PART_BITS, step + i
    local n = #fields
    fields[n + 1], fields[n + 2], fields[n + 3] = write and 'SET' or 'GET', 'u1', position
    if write then fields[n + 4] = 1 end
  end
  -- Made at full size, since Redis doubles a string that grows.
  if write and redis.call('EXISTS', part) == 0 then redis.call('SETBIT', part, PART_BITS - 1, 0) end
  for _, bit in ipairs(redis.call(write and 'BITFIELD' or 'BITFIELD_RO', part, unpack(fields))) do
    if bit == 0 then return false end
  end
  return true
end

local function bloom_contains(set, member)
  for _, layer in ipairs(bloom_layers(set)) do
    if bloom_bits(set, layer, member) then return true end
  end
  return false
end

local function bloom_add(set, member)
  if bloom_contains(set, member) then return false end
  bloom_bits(set, set.layers[#set.layers], member, true)
  return true
end
