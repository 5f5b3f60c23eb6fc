-- Stands in for slurmctld: loads the script once, and runs each line of input as an expression.
local messages
slurm = {SUCCESS = 0, ERROR = -1, ESLURM_INVALID_LICENSES = 2048}
function slurm.log_user(...)
    messages[#messages + 1] = string.format(...)
end

local open = io.open
function io.open(path, ...)
    opened = opened + 1
    return open((path:gsub("^/etc/slurm/", os.getenv("ETC") .. "/")), ...)
end
opened = 0

local function job(nodes, mode, addrs)
    local prefix = "_SLURM_SPANK_OPTION_slingshot_hwcoll"
    local options = {mode and prefix .. "=" .. mode, addrs and prefix .. "_addrs=" .. addrs}
    return {max_nodes = nodes, spank_job_env = options, job_state = 0}
end

local function call(hook, description, ...)
    messages = {}
    local status = hook(description, ...)
    return status, description.licenses or "", table.concat(messages, "|")
end

function submit(...)
    return call(slurm_job_submit, job(...), {}, 1)
end

function grow(nodes, ...)
    return call(slurm_job_modify, {max_nodes = nodes}, job(1, ...), {}, 1)
end

hwcoll = dofile(arg[1])
for line in io.lines() do
    print((loadstring or load)("return " .. line)())
    io.flush()
end
