# Converts the sinfo output of list_nodes into
#   node|GPUs|GPU types|GPUs in use|CPUs|state|partition|partition's state|job sizes|features

# Sums the entries NAME[:TYPE][:FLAG]:COUNT[(DETAIL)] whose name matches, and lists them in `types`.
function count_gres(gres, name_pattern,    entries, fields, i, n, last, amount, total) {
    gsub(/\([^)]*\)/, "", gres)
    types = ""
    n = split(gres, entries, ",")
    for (i = 1; i <= n; i++) {
        last = split(entries[i], fields, ":")
        if (fields[1] !~ name_pattern)
            continue
        amount = last > 1 && fields[last] ~ /^[0-9]+[KM]?$/ ? fields[last--] + 0 : 1
        total += amount
        if (amount)
            types = types (types ? " + " : "") amount " " (last > 1 ? fields[2] : "gpu")
    }
    return total + 0
}

{
    used = count_gres($3, "^(gpu|mps|shard)$")
    gpus = count_gres($2, "^gpu$")
    print $1, gpus, types, used, $4, tolower($5), $6, $7, $8, $9
}
