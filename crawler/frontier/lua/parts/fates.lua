-- How jobs ended, for those that are redirected to them later. It lasts as long as the seen set.
--
-- A job that was not delivered has a fate: {'dead', class, time}, {'skip', reason, time}, {'moved', id}
-- if whoever asks for its URL is sent on to that job, or {'again'} if each must ask for itself.
-- A local request has {'local'} until it ends, since a kill may leave no other trace of it.
-- `fleet dead purge` adds {'purged', class, time} under the URL's own id.
-- Fates are spread over many hashes, which Redis then keeps packed.
local FATE_PARTS = 8192

local function fate_part(generation, id)
  return key.fates(generation) .. ':' .. struct.unpack('>I2', id) % FATE_PARTS
end

local function fate_of(generation, id)
  local packed = redis.call('HGET', fate_part(generation, id), id)
  return packed and cmsgpack.unpack(packed)
end

local function set_fate(generation, id, fate)
  -- As a set has it, so that sweep_sets can delete them.
  redis.call('HSETNX', key.fates(generation), 'parts', FATE_PARTS)
  redis.call('HSET', fate_part(generation, id), id, cmsgpack.pack(fate))
end

local function clear_fate(generation, id) redis.call('HDEL', fate_part(generation, id), id) end
