#!/bin/sh
# Reads iptables-save, and prints the iptables-restore commands that take out Kubernetes' chains and the jumps to them.

kubernetes_rule_removals() {
  awk '
    BEGIN {
      count = split("KUBE-SERVICES KUBE-EXTERNAL-SERVICES KUBE-NODEPORTS KUBE-NODE-PORT KUBE-LOAD-BALANCER KUBE-POSTROUTING " \
        "KUBE-MARK-MASQ KUBE-MARK-DROP KUBE-FORWARD KUBE-FIREWALL KUBE-PROXY-FIREWALL KUBE-SOURCE-RANGES-FIREWALL " \
        "KUBE-IPVS-FILTER KUBE-IPVS-OUT-FILTER KUBE-PROXY-CANARY KUBE-KUBELET-CANARY KUBE-IPTABLES-HINT " \
        "KUBE-ROUTER-INPUT KUBE-ROUTER-FORWARD KUBE-ROUTER-OUTPUT KUBE-ROUTER-SERVICES KUBE-NWPLCY-DEFAULT " \
        "FLANNEL-FWD FLANNEL-POSTRTG CILIUM_INPUT CILIUM_OUTPUT CILIUM_FORWARD CILIUM_OUTPUT_raw CILIUM_OUTPUT_nat " \
        "CILIUM_PRE_raw CILIUM_PRE_mangle CILIUM_PRE_nat CILIUM_POST_mangle CILIUM_POST_nat " \
        "WEAVE WEAVE-CANARY WEAVE-EXPOSE WEAVE-NPC WEAVE-NPC-DEFAULT WEAVE-NPC-INGRESS WEAVE-NPC-EGRESS " \
        "WEAVE-NPC-EGRESS-ACCEPT WEAVE-NPC-EGRESS-CUSTOM WEAVE-NPC-EGRESS-DEFAULT", names, " ")
      for (i = 1; i <= count; i++) fixed[names[i]] = 1
    }

    # kube-proxy and kube-router end the names that they generate with a hash of 16 characters.
    function is_generated(name) {
      return sub(/^KUBE-(SVC|SVL|SEP|EXT|FW|XLB|NWPLCY|POD-FW)-/, "", name) && length(name) == 16 && name ~ /^[A-Z2-7]+$/
    }

    /^\*/ { table = $0; chains = 0; rules = 0; split("", own); split("", builtin); split("", held); split("", unmarked) }
    /^:/ {
      name = substr($1, 2)
      if ($2 != "-") builtin[name] = 1; else chain[++chains] = name
      if (name in fixed || is_generated(name)) own[name] = 1
    }
    /^-A / {
      rule[++rules] = $0
      source[rules] = $2
      # Calico marks each of its rules with a hash, as the first comment.
      calico[rules] = match($0, /--comment "cali:[A-Za-z0-9_-]+"/) && RLENGTH == 33
      if (!calico[rules]) unmarked[$2] = 1; else if ($2 ~ /^cali-/) own[$2] = 1
      bare = $0
      gsub(/"([^"\\]|\\.)*"/, "", bare)
      target[rules] = match(bare, / -[jg] [^ ]+/) ? substr(bare, RSTART + 4, RLENGTH - 4) : ""
      if (calico[rules] && target[rules] ~ /^cali-/) own[target[rules]] = 1
    }
    /^COMMIT/ {
      out = ""
      for (i = 1; i <= chains; i++) if (chain[i] ~ /^cali-/ && chain[i] in unmarked) delete own[chain[i]]
      for (i = 1; i <= chains; i++) if (chain[i] in own) out = out ":" chain[i] " - [0:0]\n"
      for (i = 1; i <= rules; i++) {
        if (source[i] in own) continue
        if (source[i] in builtin && (calico[i] || target[i] in own)) out = out "-D" substr(rule[i], 3) "\n"
        # A chain of the host jumps there, so that chain stays, empty.
        else held[target[i]] = 1
      }
      for (i = 1; i <= chains; i++) if (chain[i] in own && !(chain[i] in held)) out = out "-X " chain[i] "\n"
      if (out != "") printf "%s\n%sCOMMIT\n", table, out
    }'
}
