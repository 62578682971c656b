//! Assesses every link. The order matters: a later link refines what the earlier ones found.

use crate::context::HostContext;
use crate::links::{
    Links, calico, checks, cloud, dns, etcd, kubelet, local_proxy, outbound, overlay, pod_traffic, return_proxy,
    service, ssh,
};
use crate::platforms::{self, vantage};

pub(super) fn assess_links(context: &HostContext) -> Links {
    let mut links = Links::default();
    ssh::assess(context, &mut links);
    checks::all(context).iter().for_each(|check| outbound::assess(context, check, &mut links));
    kubelet::assess(context, &mut links);
    overlay::assess(context, &mut links);
    pod_traffic::assess(context, &mut links);
    service::assess(context, &mut links);
    dns::assess(context, &mut links);
    etcd::assess(context, &mut links);
    return_proxy::assess(context, &mut links);
    local_proxy::assess(context, &mut links);
    platforms::links::assess(context, &mut links);
    calico::assess(context, &mut links);
    vantage::assess(context, &mut links);
    cloud::assess(context, &mut links);
    links
}
