//! From a kubeconfig to a client.

use std::path::PathBuf;

use anyhow::{Context, anyhow, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use joinctl_core::proxy::ProxyEnv;
use joinctl_reach::Target;
use kube::config::{KubeConfigOptions, Kubeconfig};
use tokio::sync::Semaphore;

use super::{Api, MOST_REQUESTS, Via, through};
use crate::collect::Way;

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Cluster")]
#[group(skip)]
pub struct Args {
    /// The kubeconfig file [default: $KUBECONFIG, or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The context to use [default: the current one]
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,
    /// Send the API calls through this SSH host, where this machine has no way of its own
    #[arg(long, value_name = "HOST")]
    pub api_via: Option<Target>,
}

impl Args {
    pub fn for_file(kubeconfig: Option<PathBuf>) -> Self {
        Self { kubeconfig, ..Self::default() }
    }

    /// Whether the user has a kubeconfig at all. Having none is no error for a command that can do without.
    pub fn is_at_hand(&self) -> bool {
        self.is_named() || self.files().iter().any(|file| file.exists())
    }

    pub fn is_named(&self) -> bool {
        self.kubeconfig.is_some() || self.context.is_some() || self.api_via.is_some()
    }

    pub fn files(&self) -> Vec<PathBuf> {
        let listed = std::env::var_os("KUBECONFIG")
            .filter(|list| !list.is_empty())
            .map(|list| std::env::split_paths(&list).collect());
        let usual = || std::env::home_dir().map(|home| home.join(".kube/config")).into_iter().collect();
        self.kubeconfig.clone().map(|file| vec![file]).or(listed).unwrap_or_else(usual)
    }

    fn load(&self) -> anyhow::Result<Kubeconfig> {
        let files = self.files();
        let names = files.iter().map(|file| file.display().to_string()).collect::<Vec<_>>().join(" or ");
        ensure!(
            files.iter().any(|file| file.exists()),
            "there is no kubeconfig at {names}; name one with --kubeconfig"
        );
        crate::kubeconfig::load(&files)
    }
}

impl Api {
    pub async fn connect(args: &Args, way: &Way) -> anyhow::Result<Self> {
        let via =
            args.api_via.clone().map(|target| way.via(&target.into()).context("--api-via needs SSH")).transpose()?;
        if !args.is_at_hand() && std::env::var_os("KUBERNETES_SERVICE_HOST").is_some() {
            return Self::with(
                kube::Config::incluster().context("there is no kubeconfig, and no service account")?,
                "in-cluster".to_owned(),
                via,
            );
        }
        let api = Self::open(args.load()?, args.context.clone(), via.clone()).await?;
        // The login may have to ask something, which the API calls would not wait for.
        if let Some((via, url)) = via.zip(url::Url::parse(&api.server).ok()) {
            let (name, port) =
                (joinctl_core::proxy::host_of(&url).unwrap_or_default(), url.port_or_known_default().unwrap_or(443));
            let dialled = via.connector.dial_from(&via.machine.target, &via.machine.detour, &name, port).await;
            dialled
                .map_err(|reason| anyhow!("cannot reach the API server {} through --api-via: {reason}", api.server))?;
        }
        Ok(api)
    }

    /// For a cluster that has just been made. Where this machine cannot reach it, the calls go `via` its first host.
    pub async fn of_new_cluster(admin: &str, context: &str, via: Option<Via>) -> anyhow::Result<(Self, bool)> {
        let kubeconfig = Kubeconfig::from_yaml(admin).ok().context("the new cluster's admin.conf cannot be read")?;
        let direct = Self::open(kubeconfig.clone(), None, None).await?;
        let is_direct = direct.version().await.is_ok();
        let api = if is_direct { direct } else { Self::open(kubeconfig, None, via).await? };
        Ok((Self { context: context.to_owned(), ..api }, is_direct))
    }

    /// From a Secret. Whoever may write that must not get to run a program here, or to have a file of the operator's sent.
    pub async fn of_workload(text: &str, name: &str, via: Option<Via>) -> anyhow::Result<Self> {
        let kubeconfig = Kubeconfig::from_yaml(text).ok().context("it is not a kubeconfig")?;
        let mut users = kubeconfig.auth_infos.iter().filter_map(|named| named.auth_info.as_ref());
        let clusters = || kubeconfig.clusters.iter().filter_map(|named| named.cluster.as_ref());
        let reaches_out = users.any(|user| {
            user.exec.is_some()
                || user.auth_provider.is_some()
                || [&user.token_file, &user.client_certificate, &user.client_key].iter().any(|file| file.is_some())
        });
        ensure!(
            !reaches_out && clusters().all(|cluster| cluster.certificate_authority.is_none()),
            "it names a program or a file, which joinctl does not take from a Secret"
        );
        ensure!(clusters().all(|cluster| cluster.insecure_skip_tls_verify != Some(true)), "it turns TLS checks off");
        let urls = clusters().flat_map(|cluster| cluster.server.iter().chain(&cluster.proxy_url));
        let mut addresses = urls.filter_map(|url| joinctl_core::proxy::host_of(&url.parse().ok()?)?.parse().ok());
        ensure!(
            !addresses.any(joinctl_core::cloud::is_off_limits),
            "it leads to an address that joinctl does not dial"
        );
        let only = kubeconfig.contexts.first().map(|context| context.name.clone());
        let context = kubeconfig.current_context.clone().filter(|name| !name.is_empty()).or(only);
        Ok(Self { context: name.to_owned(), ..Self::open(kubeconfig, context, via).await? })
    }

    async fn open(mut kubeconfig: Kubeconfig, context: Option<String>, via: Option<Via>) -> anyhow::Result<Self> {
        let names: Vec<&str> = kubeconfig.contexts.iter().map(|context| context.name.as_str()).collect();
        let choices = if names.is_empty() {
            "it has none".to_owned()
        } else {
            format!("choose one of {} with --context", names.join(", "))
        };
        let Some(context) = context.or(kubeconfig.current_context.clone()).filter(|name| !name.is_empty()) else {
            bail!("the kubeconfig has no current context; {choices}")
        };
        let named = kubeconfig
            .contexts
            .iter()
            .find(|named| named.name == context)
            .ok_or_else(|| anyhow!("the kubeconfig has no context {context:?}; {choices}"))?;
        let cluster = kubeconfig
            .clusters
            .iter()
            .find(|cluster| named.context.as_ref().is_some_and(|context| context.cluster == cluster.name));
        let own_proxy =
            cluster.and_then(|cluster| cluster.cluster.as_ref()?.proxy_url.clone()).filter(|proxy| !proxy.is_empty());
        crate::kubeconfig::check_credentials(&mut kubeconfig, &context)
            .with_context(|| format!("cannot use the context {context}"))?;
        let options = KubeConfigOptions { context: Some(context.clone()), ..KubeConfigOptions::default() };
        let mut config = kube::Config::from_custom_kubeconfig(kubeconfig, &options)
            .await
            .with_context(|| format!("cannot use the context {context}"))?;
        // The same choice as kubectl's, which reads NO_PROXY by Go's rules.
        let variables: Vec<(String, String)> = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
            .collect();
        let by_environment =
            ProxyEnv::from_assignments(variables.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect())
                .proxy_for(&config.cluster_url.to_string());
        config.proxy_url = own_proxy
            .or(by_environment)
            .map(|proxy| proxy.parse())
            .transpose()
            .context("the proxy's URL is not valid")?;
        Self::with(config, context, via)
    }

    fn with(mut config: kube::Config, context: String, via: Option<Via>) -> anyhow::Result<Self> {
        let server = config.cluster_url.to_string().trim_end_matches('/').to_owned();
        config.connect_timeout = Some(joinctl_reach::DIAL_WAIT);
        // An eviction's 429 and a kubelet's 503 are answers that callers need to see.
        config.default_retry = false;
        let server_ca = config.root_cert.as_ref().map(|certificates| certificates.iter().map(|der| pem(der)).collect());
        let client = match via {
            Some(via) => through::client(config, via),
            None => kube::Client::try_from(config),
        };
        let client = client.with_context(|| format!("cannot use the credentials of the context {context}"))?;
        Ok(Self {
            client,
            requests: Semaphore::new(MOST_REQUESTS),
            context,
            server,
            server_ca,
            node_watch: Default::default(),
            kinds: Default::default(),
            outages: Default::default(),
        })
    }
}

fn pem(der: &[u8]) -> String {
    let encoded = STANDARD.encode(der);
    let lines: Vec<_> = encoded.as_bytes().chunks(64).map(String::from_utf8_lossy).collect();
    format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", lines.join("\n"))
}
