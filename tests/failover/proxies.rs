//! Throwaway proxies, set up for failover. Each times a replica out well within the caller's deadline.

use std::net::SocketAddr;

use stormbreak_tests::Proxy;

pub async fn nginx(replicas: &[SocketAddr]) -> Proxy {
    // By default, one failure takes a server out for 10 s.
    let servers: String = replicas.iter().map(|address| format!("server {address};")).collect();
    Proxy::nginx("nginx".as_ref(), |address| {
        format!(
            "upstream replicas {{ least_conn; {servers} keepalive 64; }}
             server {{
                 listen {address};
                 location / {{
                     proxy_pass http://replicas;
                     proxy_http_version 1.1;
                     proxy_set_header Connection \"\";
                     proxy_connect_timeout 1s;
                     proxy_read_timeout 1s;
                     proxy_next_upstream error timeout http_500 http_503;
                 }}
             }}"
        )
    })
    .await
}

pub async fn haproxy(replicas: &[SocketAddr]) -> Proxy {
    let server = |(number, address)| format!("server replica{number} {address}\n");
    let servers: String = replicas.iter().enumerate().map(server).collect();
    let config = |address| {
        format!(
            "defaults
                 mode http
                 timeout client 30s
                 timeout connect 1s
                 timeout server 1s
                 retries 3
                 option redispatch 1
             listen replicas
                 bind {address}
                 balance leastconn
                 option httpchk GET /health
                 default-server check inter 1s observe layer7 error-limit 5 on-error mark-down
                 {servers}"
        )
    };
    Proxy::start("haproxy".as_ref(), &["-q", "-db", "-f"], config).await
}
