-- Gives each job submitted with --hwcoll=require its `hwcoll` licences, so that it waits in the
-- queue until its multicast addresses are free. slurm.conf needs:
--
--     JobSubmitPlugins=lua
--     Licenses=hwcoll:N
--
-- If you have no job_submit.lua, copy or link this file beside slurm.conf. If you have one, put
-- this file beside it as hwcoll.lua, and add this after your functions:
--
--     dofile("/etc/slurm/hwcoll.lua").chain()
--
-- Ours then run after yours, wherever yours return, unless they have rejected the job.
--
-- It needs no editing: for each such job, it takes the threshold, the quota and the caps from
-- $SLINGSHOT_CONF, else from slingshot.conf beside slurm.conf, beside this file or in /etc/slurm.

-- Only for a controller that has no slingshot.conf. What is set here overrides that file.
local hwcoll = {
    min_nodes = nil, -- hwcoll_num_nodes. A job that cannot get so many nodes takes no licence
    addrs_per_job = nil, -- hwcoll_addrs_per_job, which one licence stands for
}

local OPTION = "^_SLURM_SPANK_OPTION_slingshot_([%w_]+)=(.*)"
local INHERITED = "SLURM_SPANK__SLURM_SPANK_OPTION_slingshot_"
local HEADER_OPTIONS = {
    {name = "--hwcoll", shortest = #"--hwcoll", key = "hwcoll"},
    {name = "--hwcoll-addrs", shortest = #"--hwcoll-a", key = "hwcoll_addrs"},
    -- The word after one of these may well look like an option of ours.
    {name = "--comment", shortest = #"--comm", key = "other"},
    {name = "--job-name", shortest = #"--job-", key = "other"},
    {name = "-J", shortest = #"-J", key = "other"},
}
local MAX_HEADER = 65536 -- bytes. slurmctld holds its locks while we read
local MAX_CONF = 2 * 1024 * 1024 -- bytes in a file and all that it includes
local MAX_INCLUDE_DEPTH, MAX_INCLUDES = 16, 2000 -- as for the daemon
local ENOENT = 2
local UNSET = 4294967294 -- Slurm's NO_VAL
local UNSET_16 = 65534 -- and NO_VAL16
local FOLDER = debug.getinfo(1, "S").source:match("^@(.*/)") or ""
local SLURM_CONF = os.getenv("SLURM_CONF") or FOLDER .. "slurm.conf"
local RULE_KEYS = " rulename partition qos account user minnodes addrs maxaddrs "
-- What else the daemon takes for a blank, in UTF-8.
local BLANKS = {
    "[\28-\31]", "\194[\133\160]", "\225\154\128", "\226\128[\128-\138\168\169\175]",
    "\226\129\159", "\227\128\128",
}

-- Slurm shows us a heterogeneous job one component at a time. By user: did the first one
-- settle the matter, with --hwcoll or with a licence?
local first_component_chose = {}

local function given(number)
    return number and number < UNSET and number or nil
end

local function positive(number)
    return given(number) and number > 0 and number or nil
end

-- The words of an #SBATCH line, unquoted. As for sbatch, an empty one ends the line.
local function words_in(line)
    local words, word, quote, escaped = {}, {}, nil, false
    for letter in (line:gsub("\r$", "") .. "\n"):gmatch(".") do
        if letter == "\n" or not (quote or escaped) and letter:find("[%s#]") then
            if word[1] == "" and table.concat(word) == "" then
                break
            end
            words[#words + 1] = word[1] and table.concat(word)
            word = {}
            if letter == "#" then
                break
            end
        elseif escaped then
            word[#word + 1], escaped = letter, false
        elseif letter == "\\" then
            escaped = true
        elseif letter == quote or not quote and letter:find("['\"]") then
            word[#word + 1], quote = "", not quote and letter or nil
        else
            word[#word + 1] = letter
        end
    end
    return words
end

local function option_named(word)
    for _, option in ipairs(HEADER_OPTIONS) do
        if #word >= option.shortest and option.name:sub(1, #word) == word then
            return option.key
        end
    end
    return nil
end

-- The options in one component's part of a script's header, read as the nodes will read them.
local function header_of(script, component)
    local found, part, awaited = {}, 0, nil
    script = script:sub(1, MAX_HEADER)
    if not script:find("hwcoll", 1, true) then
        return found
    end
    local cron = script:find("^[^\n]*\n# This job was submitted through scrontab\n")
    for line in script:gmatch("[^\n]+") do
        if line:find("^%s*[^%s#]") then
            break
        end
        local words = words_in(
            line:match(cron and "^#SCRON(.*)" or "^#SBATCH(.*)") or line:match("^#SLURM(.*)") or "")
        local first = (words[1] or ""):lower()
        part = (first == "hetjob" or first == "packjob") and part + 1 or part
        for _, word in ipairs(part == component and words or {}) do
            local name, equals, value = word:match("^([^=]*)(=?)(.*)")
            if awaited then
                found[awaited], awaited = word, nil
            elseif equals == "" then
                awaited = option_named(name)
            else
                found[option_named(name) or "other"] = value ~= "" and value or nil
            end
        end
    end
    return found
end

-- Returns --hwcoll and --hwcoll-addrs.
local function options_of(job)
    local passed, script = {}, job.script
    for _, entry in pairs(job.spank_job_env or {}) do
        local name, value = entry:match(OPTION)
        passed[name or "other"] = value
    end
    -- slurmrestd and scrontab pass on no option of ours, so the nodes look in these two places.
    local environment = script and job.environment or {}
    local header = header_of(script or "", given(job.het_job_offset) or 0)
    local function option(name)
        return passed[name] or environment[INHERITED .. name] or header[name]
    end
    return option("hwcoll"), tonumber((option("hwcoll_addrs") or ""):match("^%d+$") or "")
end

local function count_in(entry)
    return entry == "hwcoll" and 1 or tonumber(entry:match("^hwcoll[:=](%d+)$") or "0")
end

-- Returns the list without our licence, and how many of that it had.
local function without_licence(list)
    local others, found = {}, 0
    for entry in (list or ""):gmatch("[^,;]+") do
        found = found + count_in(entry)
        if count_in(entry) == 0 then
            others[#others + 1] = entry
        end
    end
    return table.concat(others, ","), found
end

local function licences_in(list)
    return (select(2, without_licence(list)))
end

local function has_licence(list)
    return licences_in(list) > 0
end

local function tell(format, ...)
    slurm.log_user("slingshot: %s", (format:format(...):gsub("%c", "?")))
end

local function refuse(...)
    tell(...)
    return slurm.ESLURM_INVALID_LICENSES
end

local function check(condition, place, problem)
    return condition or error(place .. ": " .. problem, 0)
end

local function folder_of(path)
    return path:match("^.*/") or ""
end

-- Returns the text, or false, the reason and perhaps errno.
local function text_of(path)
    local file, problem, errno = io.open(path, "rb")
    if not file then
        return false, problem:sub(#path + 3), errno
    end
    local size = file:seek("end") or 0
    file:seek("set")
    local text, failure = file:read(math.min(size, MAX_CONF) + 1)
    file:close()
    return not failure and (text or ""), failure
end

local function is_missing(path)
    return select(3, text_of(path)) == ENOENT
end

-- Calls `visit` with each line, less comments and with continuations joined, and its number.
-- The line ends in one blank. No pattern in this file may take quadratic time on a long one.
local function each_line(text, visit)
    local parts, number = {}, 0
    for line in (text:gsub("\r\n?", "\n") .. "\n\n"):gmatch("([^\n]*)\n") do
        local comment = (" " .. line):find("[^\\]#") or 0
        line, number = line:sub(1, comment - 1):gsub("\\#", "#"):match("^.*%S") or "", number + 1
        if line:sub(-1) == "\\" then
            parts[#parts + 1] = line:sub(1, -2)
        elseif line ~= "" or parts[1] then
            line = (table.concat(parts) .. line):match("^.*%S")
            if line then
                visit(line .. " ", number - #parts)
            end
            parts = {}
        end
    end
end

-- Calls `visit` with each line of a file and of those that it includes, its place, and `found`.
-- `texts` is given what was read. This follows the daemon's config/lines.py.
local function walk(main, visit, found, texts)
    local bytes, includes = 0, 0
    local function read(path, depth)
        local text, problem = text_of(path)
        texts[path] = text or problem
        bytes = bytes + #check(text, path, problem)
        check(bytes <= MAX_CONF, main, "it has more than 2 MiB, with what it includes")
        check(not text:find("\0", 1, true), path, "it is not UTF-8 text")
        text = text:gsub("^\239\187\191", "")
        for _, blank in ipairs(BLANKS) do
            text = text:gsub(blank, " ")
        end
        if not text:find("%S") then
            found.empty = path
        end
        each_line(text, function(line, number)
            local place, lower = path .. ":" .. number, line:lower()
            local start = lower:match("^%s*include%s*=()") or lower:match("^%s*include()%s")
            if not start then
                return visit(line, place, found)
            end
            local name = line:match('^%s*"([^"]*)"%s*$', start)
                or line:match('^%s*([^%s"]+)%s*$', start) or ""
            name = check(name:match("%S.*%S") or name:match("%S"), place, "Include needs one name")
            name = name:gsub("%%(c)", {c = found.cluster})
            includes = includes + 1
            check(depth < MAX_INCLUDE_DEPTH and includes <= MAX_INCLUDES, place,
                "the includes make a loop, or are too many")
            -- Even a nested Include starts from the main file's folder, except in Slurm 22.05.
            local is_old = main == SLURM_CONF and is_missing(folder_of(main) .. name)
            read(name:find("^/") and name or folder_of(is_old and path or main) .. name, depth + 1)
        end)
    end
    read(main, 0)
end

-- Makes a function that returns what `visit` finds in a file, or nil and the reason.
-- It parses a file again only if that, or one that it includes, has changed.
local function reader(visit)
    local readings = {}
    return function(main)
        local last = readings[main]
        for path, before in pairs(last and last.texts or {}) do
            local text, problem = text_of(path)
            if (text or problem) ~= before then
                last = nil
                break
            end
        end
        if not last then
            local found, texts = {}, {}
            local ok, problem = pcall(walk, main, visit, found, texts)
            last = {texts = texts, found = ok and found or nil, problem = problem}
            readings[main] = last
        end
        return last.found, last.problem
    end
end

local function number_in(text, place, key)
    local digits = text:match("^%s*(%d+)%s*$")
    local is_valid = digits and #digits <= 10 and tonumber(digits) <= UNSET + 1
    return tonumber(check(is_valid and digits, place, key .. " needs a whole number"))
end

local function cap_of_rule(text, place)
    local values = {}
    text = text:gsub('"[^"]*"', function(quoted) return (quoted:gsub('["=]', " ")) end)
    for key, value in (" " .. text):gsub("%s([^%s=]+)%s*=", "\n%1="):gmatch("\n(.-)=([^\n]*)") do
        check(RULE_KEYS:find(" " .. key .. " ", 1, true) and not values[key], place,
            "a key of the rule is unknown or repeated")
        values[key] = value:match("^.*[^%s,]") or ""
    end
    local addrs = number_in(values.addrs or "", place, "Addrs")
    local cap = values.maxaddrs and number_in(values.maxaddrs, place, "MaxAddrs") or addrs
    check(cap == addrs or cap > addrs and addrs > 0, place, "MaxAddrs does not go with Addrs")
    return cap
end

-- This follows config/reader.py, but leaves it to the daemon to judge the keys that we do not use.
local read_slingshot_conf = reader(function(line, place, found)
    local at = 1
    line = line:lower()
    while at < #line do
        if line:find("^%s*rulename%s*=", at) then
            found.rules_cap = math.max(found.rules_cap or 0, cap_of_rule(line:sub(at), place))
            return
        end
        local key, value, rest = line:match('^%s*([^%s="]+)%s*=%s*"([^"]*)"()%s', at)
        if not key then
            key, value, rest = line:match('^%s*([^%s="]+)%s*=%s*([^%s"]*)()%s', at)
        end
        at, value = check(rest, place, "this is not Key=Value"), value:find("%S") and value
        if key == "hwcoll_num_nodes" or key == "hwcoll_addrs_per_job"
            or key == "hwcoll_max_addrs_per_job" then
            found[key] = value and number_in(value, place, key)
        elseif key == "fm_url" then
            found[key] = value
        else
            check(not (key:find("^hwcoll") or RULE_KEYS:find(" " .. key .. " ", 1, true)), place,
                "a key is unknown, or outside its rule")
        end
    end
end)

local read_slurm_conf = reader(function(line, _, found)
    line = " " .. line:lower()
    found.cluster = line:match('%sclustername%s*=%s*"?([^%s"]+)') or found.cluster
    found.licences = line:match('%slicenses%s*=%s*"([^"]*)') or line:match("%slicenses%s*=%s*(%S*)")
        or found.licences
end)

-- Returns its path, and whether it exists.
local function find_slingshot_conf()
    local named, ours = os.getenv("SLINGSHOT_CONF") or "", FOLDER .. "slingshot.conf"
    local usual = {folder_of(SLURM_CONF) .. "slingshot.conf", ours, "/etc/slurm/slingshot.conf"}
    local paths = named ~= "" and {named} or usual
    for position, path in ipairs(paths) do
        if not is_missing(path) then
            -- Where this script is installed, the sample lies beside it.
            local found = position == 2 and read_slingshot_conf(path)
            if not found or next(found) then
                return path, true
            end
        end
    end
    return paths[1], false
end

-- Returns what is known of the settings, what is wrong with the file, and perhaps a remedy.
local function settings_in(path)
    local found, problem = read_slingshot_conf(path)
    if not found then
        return {}, problem
    end
    local threshold, quota = found.hwcoll_num_nodes, found.hwcoll_addrs_per_job or 0
    local most = found.hwcoll_max_addrs_per_job
    local cap = math.max(most or quota, found.rules_cap or 0)
    if found.empty then
        -- The daemon starts with such a file, but does not reload it: something may be lost.
        return {threshold = positive(threshold), quota = quota}, found.empty .. ": it is empty",
            found.empty == path and "restore it; to grant nothing, write hwcoll_num_nodes=0"
                or "restore it; if it is empty on purpose, write a comment (#) in it"
    elseif not (threshold or found.fm_url) then
        -- No daemon works with this file, but it may be here just to give us the quota.
        return {quota = quota}, quota == 0 and path .. ": it does not set hwcoll_num_nodes" or nil
    elseif most and (quota == 0 or quota > most) or cap == 0 and positive(threshold) then
        return {}, path .. ": hwcoll_addrs_per_job is unset, or above its cap"
    end
    return {threshold = threshold or 0, quota = quota, cap = positive(threshold) and cap}
end

local last_good

-- Returns the threshold (nil if collectives are off), the quota (0 if unknown) and the highest cap.
local function settings_for(addrs)
    local path, exists = find_slingshot_conf()
    local settings, problem, remedy = settings_in(path)
    if not problem then
        last_good = settings
    elseif not hwcoll.min_nodes or addrs and not hwcoll.addrs_per_job then
        problem = problem:sub(1, #path + 1) == path .. ":" and problem or path .. ": " .. problem
        tell("job_submit.lua cannot read %s, so %s; ask your administrator to %s",
            problem:sub(1, 900),
            last_good and "it goes by its last reading" or "the job's licences are a guess",
            remedy or exists and "let SlurmUser read it, and to run `slingshot-admin config check`"
                or "put it there, or to set min_nodes and addrs_per_job in job_submit.lua")
    end
    settings = last_good or settings
    local threshold = hwcoll.min_nodes or settings.threshold ~= 0 and (settings.threshold or 1)
    return threshold or nil, hwcoll.addrs_per_job or settings.quota or 0, settings.cap
end

-- Gives a job that requires collectives its licences, if so many nodes reach the threshold.
local function add_licences(job_desc, list, nodes, addrs)
    local threshold, quota, cap = settings_for(addrs)
    if not threshold then
        tell("collectives are switched off (hwcoll_num_nodes=0), so the job takes no licence, and "
            .. "may fail unless they are back when it runs; use --hwcoll=auto to do without them")
    end
    if not threshold or nodes < threshold then
        return slurm.SUCCESS
    end
    -- `slingshot-admin doctor` reads the start and the end of this.
    local too_many = "--hwcoll-addrs=%.0f is too many: %s; ask for at most %.0f "
        .. "(hwcoll_num_nodes=%.0f, hwcoll_addrs_per_job=%.0f)"
    if addrs and cap and addrs > cap then
        return refuse(too_many, addrs, "no job here may have so many", cap, threshold, quota)
    end
    if (list or ""):find("|", 1, true) then
        return refuse("--hwcoll=require needs the licence hwcoll, which Slurm cannot add to a "
            .. "choice of licences (a|b); name one of them, or use --hwcoll=auto")
    end
    local needed = 1
    if addrs and quota > 0 then
        needed = math.max(math.ceil(math.min(addrs, UNSET) / quota), 1)
    elseif addrs and cap then
        tell("the job takes one licence, which does not cover --hwcoll-addrs; ask your "
            .. "administrator to set hwcoll_addrs_per_job")
    end
    local others, found = without_licence(list)
    if found < needed then
        job_desc.licenses = (others == "" and "" or others .. ",") .. ("hwcoll:%d"):format(needed)
    end
    -- Lua cannot ask Slurm which licences exist. The files are only a guess, and decide nothing.
    local conf = read_slurm_conf(SLURM_CONF)
    local total = conf and licences_in((conf.licences or ""):gsub("%s", ","))
    if total == 0 then
        tell("--hwcoll=require needs the licence hwcoll, which slurm.conf does not seem to define; "
            .. "ask your administrator to add Licenses=hwcoll:N, or use --hwcoll=auto")
    elseif total and total < needed then
        local reason = "it needs %d hwcoll licences, and the cluster has only %d"
        tell(too_many, addrs, reason:format(needed, total), total * quota, threshold, quota)
    end
    return slurm.SUCCESS
end

-- The sum of the counts in a constraint such as "[a*2&b*3]".
local function nodes_in_features(features)
    local nodes = 0
    for count in (features or ""):gmatch("%*(%d+)") do
        nodes = nodes + tonumber(count)
    end
    return nodes
end

-- The names in a list such as "a1,b[1-2]c[1,3]".
local function nodes_in_list(list)
    local nodes = 0
    local counted = (list or ""):gsub("%b[]", function(ranges)
        local size = 0
        for first, last in ranges:gmatch("(%d+)%-?(%d*)") do
            size = size + (tonumber(last) or tonumber(first)) - tonumber(first) + 1
        end
        return "[" .. size .. "]"
    end)
    for name in counted:gmatch("[^,%s]+") do
        local product = 1
        for size in name:gmatch("%[(%d+)") do
            product = product * tonumber(size)
        end
        nodes = nodes + product
    end
    return nodes
end

local function nodes_for_cpus(job_desc)
    local function or_one(number)
        return number and number > 0 and number < UNSET_16 and number or 1
    end
    local for_tasks = or_one(job_desc.cpus_per_task) * or_one(job_desc.ntasks_per_node)
    local per_node = math.max(for_tasks, or_one(job_desc.pn_min_cpus))
    return math.floor((given(job_desc.min_cpus) or 1) / per_node)
end

local function nodes_in_partitions(names, part_list)
    local nodes, named = 0, names and "," .. names .. ","
    for name, partition in pairs(part_list or {}) do
        if named and named:find("," .. name .. ",", 1, true)
            or not named and partition.flag_default == 1 then
            nodes = math.max(nodes, partition.min_nodes)
        end
    end
    return nodes
end

-- When in doubt, too many: a spare licence costs less than a job that fails for want of one.
-- For an update, job_desc has only what changes, and job_rec the rest.
local function most_nodes(job_desc, part_list, job_rec)
    if positive(job_desc.max_nodes) then
        return job_desc.max_nodes
    end
    local wanted = math.max(
        given(job_desc.min_nodes) or 1,
        given(job_desc.num_tasks) or 1,
        nodes_in_list(job_desc.req_nodes),
        nodes_for_cpus(job_desc),
        nodes_in_features(job_desc.features),
        nodes_in_features(job_desc.prefer),
        nodes_in_partitions(job_desc.partition or job_rec and "", part_list),
        -- Such as --gpus, which may be spread over any number.
        (job_desc.tres_per_job or "") ~= "" and math.huge or 1)
    return math.min(wanted, job_rec and positive(job_rec.max_nodes) or math.huge)
end

-- A heterogeneous job has one record, and Slurm wants its licences on the first component.
local function submit_later_component(job_desc)
    if options_of(job_desc) ~= "require" then
        return slurm.SUCCESS
    end
    if first_component_chose[job_desc.user_id] == false then
        return refuse("give --hwcoll=require with the first component of a heterogeneous job")
    end
    if has_licence(job_desc.licenses) then
        job_desc.licenses = without_licence(job_desc.licenses)
    end
    return slurm.SUCCESS
end

function hwcoll.submit(job_desc, part_list, submit_uid)
    local component = given(job_desc.het_job_offset)
    if component and component > 0 then
        return submit_later_component(job_desc)
    end
    local status, mode, addrs = slurm.SUCCESS, options_of(job_desc)
    if mode and mode ~= "auto" and mode ~= "off" and mode ~= "require" then
        tell("--hwcoll takes auto, off or require")
        return slurm.ERROR
    end
    if mode == "require" then
        -- The size of a heterogeneous job is not known yet.
        local nodes = component and math.huge or most_nodes(job_desc, part_list)
        status = add_licences(job_desc, job_desc.licenses, nodes, addrs)
    end
    if component then
        local chose = mode ~= nil or has_licence(job_desc.licenses)
        first_component_chose[job_desc.user_id] = chose
    end
    return status
end

function hwcoll.modify(job_desc, job_rec, part_list, modify_uid)
    local list, held = job_desc.licenses, has_licence(job_rec.licenses)
    if list and modify_uid == 0 then
        return slurm.SUCCESS
    end
    if (given(job_rec.het_job_offset) or 0) > 0 then
        -- Slurm hands the first component's update, our addition included, to the others.
        if has_licence(list) then
            job_desc.licenses = without_licence(list)
        end
        return slurm.SUCCESS
    end
    local pending = job_rec.job_state % 256 == 0 -- the higher bits are flags
    if not pending then
        -- Its addresses stay reserved until it ends, so the next job would find none.
        if list and licences_in(list) < licences_in(job_rec.licenses) then
            return refuse("a job keeps its hwcoll licences until it ends")
        end
        return slurm.SUCCESS
    end
    -- An update that leaves the size alone counts as one node, which is no growth.
    local nodes = held and (list and math.huge or 1) or most_nodes(job_desc, part_list, job_rec)
    if nodes > 1 then
        local mode, addrs = options_of(job_rec)
        if mode == "require" then
            return add_licences(job_desc, list or job_rec.licenses, nodes, addrs)
        end
    end
    return slurm.SUCCESS
end

local function after(theirs, ours)
    if theirs == ours then
        return ours
    end
    return function(...)
        -- Slurm takes a function that returns no number to have accepted the job.
        local status = tonumber(theirs(...) or slurm.SUCCESS) or slurm.SUCCESS
        return status == slurm.SUCCESS and ours(...) or status
    end
end

function hwcoll.chain(settings)
    for name, value in pairs(settings or {}) do
        assert(name == "min_nodes" or name == "addrs_per_job", "hwcoll.lua has no setting " .. name)
        hwcoll[name] = value
    end
    slurm_job_submit = after(slurm_job_submit, hwcoll.submit)
    slurm_job_modify = after(slurm_job_modify, hwcoll.modify)
end

slurm_job_submit = slurm_job_submit or hwcoll.submit
slurm_job_modify = slurm_job_modify or hwcoll.modify

return hwcoll
