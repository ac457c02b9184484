-- The code for hosts with failing URLs. Jobs that are set aside have lanes below minus this.
local ASIDE = 2e13

local function is_troubled(state) return state.sections or state.open_until or state.aside_until end

--@lazy trouble: sections probes shelving
