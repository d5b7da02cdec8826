//! One request that is being read, from its decision to the server's reply.

use std::os::fd::BorrowedFd;
use std::rc::Rc;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Body;
use hyper::header::{
    ACCEPT_ENCODING, ACCEPT_RANGES, CONNECTION, CONTENT_ENCODING, CONTENT_LENGTH, EXPECT, HOST, HeaderMap, HeaderName,
    HeaderValue, RANGE, SET_COOKIE, TE, UPGRADE,
};
use hyper::http::request::Parts;
use hyper::{Method, Request, Response, StatusCode};

use super::bodies::{Resumed, Unzipped};
use super::client::{self, AnyBody, collect, whole};
use super::downloads::{self, LONGEST_BODY, carries_credential};
use super::egress::{self, Failure, Leave};
use super::egress_policy::{EgressPolicy, Extent, Rules};
use super::rulings;
use super::secrets::{self, Secrets};
use super::server::Server;
use super::upstream::{Error, Site};
use crate::audit::{self, Outcome};
use crate::rule::{RequestLine, RequestPath};

/// Leave to send a request.
#[derive(Clone)]
pub struct Permit(Leave);

impl Permit {
    /// Whether nothing of the job's own may go with it.
    pub fn is_for_download(&self) -> bool {
        self.0.event.download
    }

    /// The same, for a request that is known to be no more.
    pub fn for_download(&self) -> Self {
        Self(Leave { event: audit::Network { download: true, ..self.0.event.clone() }, ..self.0 })
    }

    /// One that rests on an entry of the lists.
    pub fn of_lists(event: audit::Network) -> Self {
        Self(Leave { event, is_users_own: false })
    }

    /// One that rests on the user's own set-up, and not on the lists. Whoever makes it has checked the denied hosts.
    pub fn of_user(event: audit::Network) -> Self {
        Self(Leave { event, is_users_own: true })
    }
}

pub struct Exchange<'a, E> {
    pub site: Site,
    pub head: Parts,
    pub path: RequestPath,
    /// The reply may hold a secret of the user's.
    pub is_masked: bool,
    egress_policy: &'a E,
    client: BorrowedFd<'a>,
    server: &'a Server,
    body: AnyBody,
    /// What the body may not hold, once it is unpacked.
    secrets: Rc<Secrets>,
    /// The body, once all of it has been read. The request can then be sent twice.
    whole_body: Option<Bytes>,
    /// The headers that are added outside the sandbox, and what the record calls them.
    loan: (HeaderMap, Option<String>),
    /// A person's yes to a rule's question.
    approval: Option<audit::Network>,
}

impl<'a, E: EgressPolicy> Exchange<'a, E> {
    pub(super) fn new(
        (egress_policy, client, server): (&'a E, BorrowedFd<'a>, &'a Server),
        site: Site,
        path: RequestPath,
        request: Request<AnyBody>,
        secrets: Rc<Secrets>,
    ) -> Self {
        let (head, body) = request.into_parts();
        let whole_body = (body.size_hint().exact() == Some(0)).then(Bytes::new);
        let loan = Default::default();
        Self {
            site,
            head,
            path,
            is_masked: false,
            egress_policy,
            client,
            server,
            body,
            secrets,
            whole_body,
            loan,
            approval: None,
        }
    }

    fn line(&self) -> RequestLine<'_> {
        RequestLine { method: self.head.method.as_str(), host: &self.site.host, port: self.site.port, path: &self.path }
    }

    /// A record that allows the request, and says nothing yet of why.
    pub fn event(&self) -> audit::Network {
        self.event_for(Outcome::Allow, String::new(), "")
    }

    fn event_for(&self, decision: Outcome, reason: String, rule: &str) -> audit::Network {
        let event = Rules::event(&self.site.host, Some(self.site.port), decision, reason, rule.into());
        audit::Network { method: Some(self.head.method.to_string()), path: Some(self.path.as_str().into()), ..event }
    }

    /// Records a denial.
    pub fn refuse(&self, rule: &str, reason: String) -> Failure {
        egress::refuse(self.egress_policy, self.event_for(Outcome::Deny, reason, rule))
    }

    /// Has a person approve this one request. Without a yes, it is refused for `reason`.
    pub async fn ask(&mut self, rule: &str, reason: String, details: String) -> Result<(), Failure> {
        self.ask_about(self.event_for(Outcome::Ask, reason, rule), details).await
    }

    async fn ask_about(&mut self, event: audit::Network, details: String) -> Result<(), Failure> {
        let event = egress::ask_once(self.egress_policy, self.client, event, &details).await?;
        self.approval = Some(event);
        Ok(())
    }

    /// Follows `deny_requests` and `ask_requests`.
    pub(super) async fn obey_restrictions(&mut self) -> Result<(), Failure> {
        match rulings::restriction(&self.egress_policy.rules(), self.line()) {
            None => Ok(()),
            Some(event) if event.decision == Outcome::Deny => Err(egress::refuse(self.egress_policy, event)),
            Some(event) => {
                let details = self.short_content().await?;
                self.ask_about(event, details).await
            }
        }
    }

    fn unreadable(&self, cause: impl std::fmt::Display) -> Failure {
        self.refuse("request", format!("The request to {} cannot be read: {cause}.", self.site.host))
    }

    /// The whole body, unpacked.
    pub async fn content(&mut self) -> Result<Bytes, Failure> {
        let bytes = match &self.whole_body {
            Some(bytes) => bytes.clone(),
            None => {
                let body = std::mem::replace(&mut self.body, whole(""));
                let bytes = collect(body, "its body", LONGEST_BODY).await.map_err(|cause| self.unreadable(cause))?;
                self.whole_body.insert(bytes).clone()
            }
        };
        if !self.head.headers.contains_key(CONTENT_ENCODING) {
            return Ok(bytes);
        }
        let unpacked = collect(Unzipped::body(whole(bytes)), "its body", LONGEST_BODY).await;
        let unpacked = unpacked.map_err(|cause| self.unreadable(cause))?;
        if self.secrets.are_in(&unpacked) {
            return Err(
                self.refuse("request", format!("A request to {} is refused: {}.", self.site.host, secrets::FOUND))
            );
        }
        Ok(unpacked)
    }

    /// The body as text for a person, unless it is long.
    pub async fn short_content(&mut self) -> Result<String, Failure> {
        if self.whole_body.is_none() && self.body.size_hint().exact().is_none_or(|length| length > 64 << 10) {
            return Ok("(a long body)".into());
        }
        Ok(String::from_utf8_lossy(&self.content().await?).into_owned())
    }

    /// Sends this in the body's place, so that the server reads exactly what was judged.
    pub fn set_content(&mut self, content: impl Into<Bytes>) {
        self.head.headers.remove(CONTENT_ENCODING);
        self.head.headers.remove(CONTENT_LENGTH);
        self.whole_body = Some(content.into());
    }

    /// Reads the body until `parse` makes something of it. It is still sent whole.
    pub async fn read_start<T>(&mut self, parse: impl Fn(&[u8]) -> Option<T>) -> Result<T, Failure> {
        const LONGEST_START: usize = 1 << 20;
        let mut start = self.whole_body.take().unwrap_or_default().to_vec();
        let parsed = loop {
            if let Some(parsed) = parse(&start) {
                break parsed;
            }
            match self.body.frame().await {
                Some(Ok(frame)) if start.len() < LONGEST_START => start.extend(frame.into_data().unwrap_or_default()),
                _ => return Err(self.unreadable("its start is cut short, or longer than the limit of 1 MiB")),
            }
        };
        self.body = Box::pin(Resumed { start: start.into(), rest: std::mem::replace(&mut self.body, whole("")) });
        Ok(parsed)
    }

    /// Reads the rest of the body, for a client that reads no reply before it has sent everything.
    pub async fn discard_body(&mut self) {
        while let Some(Ok(_)) = self.body.frame().await {}
    }

    pub fn can_be_repeated(&self) -> bool {
        self.whole_body.is_some()
    }

    /// Why it is no download, if it is none.
    pub async fn objection(&mut self) -> Result<Option<String>, Failure> {
        let has_body = self.whole_body.as_ref().is_none_or(|bytes| !bytes.is_empty());
        Ok(match downloads::check_head(&self.head, &self.path, has_body) {
            Ok(Some(read)) if !read.admits(&self.content().await?) => {
                Some("its body is not what a download sends".into())
            }
            Ok(_) => None,
            Err(cause) => Some(cause),
        })
    }

    async fn ruling(&mut self) -> Result<(audit::Network, Extent), Failure> {
        let rules = self.egress_policy.rules();
        let mut event = rulings::grant(&rules, self.line(), Some("it sends data"));
        // Where anything may be sent, a body need not be read.
        if event.decision == Outcome::Allow {
            return Ok((event, Extent::Whole));
        }
        let objection = self.objection().await?;
        event = rulings::grant(&rules, self.line(), objection.as_deref());
        Ok((event, if objection.is_none() { Extent::Downloads } else { Extent::Whole }))
    }

    /// The permit that the network's lists give without a question.
    pub async fn listed_permit(&mut self) -> Result<Option<Permit>, Failure> {
        let (event, _) = self.ruling().await?;
        Ok((event.decision == Outcome::Allow).then_some(Permit::of_lists(event)))
    }

    /// The permit that the lists give, or a person where the host is unlisted.
    pub async fn permit(&mut self) -> Result<Permit, Failure> {
        let (event, extent) = self.ruling().await?;
        egress::admit(self.egress_policy, self.client, (&self.site.host, self.site.port), event, extent)
            .await
            .map(Permit)
    }

    /// A permit that rests on the user's own set-up, and not on the lists. Denied hosts stay denied.
    pub fn users_permit(&self, rule: &str, reason: String, is_download: bool) -> Result<Permit, Failure> {
        let denials = &self.egress_policy.rules().network.denied_domains;
        if let Some(entry) = denials.iter().find(|entry| entry.value.matches(&self.site.host, self.site.port)) {
            let reason = format!("{} is blocked by network.denied_domains ({}).", self.site.host, entry.origin);
            return Err(self.refuse(&entry.value.to_string(), reason));
        }
        let event = audit::Network { download: is_download, ..self.event_for(Outcome::Allow, reason, rule) };
        Ok(Permit::of_user(event))
    }

    /// Sets a header outside the sandbox, in place of the job's. The record names `credential`.
    pub fn lend(&mut self, credential: &str, header: HeaderName, mut value: HeaderValue) {
        value.set_sensitive(true);
        self.head.headers.remove(&header);
        self.loan.0.insert(header, value);
        self.loan.1 = Some(credential.to_owned());
        self.is_masked = true;
    }

    /// Lets a login of the job's go with a download, because the policy has given it that.
    pub fn pass_login(&mut self, header: HeaderName, value: HeaderValue) {
        self.head.headers.remove(&header);
        self.loan.0.insert(header, value);
        self.loan.1 = Some("env.pass".into());
    }

    /// So that the request is made in the user's name, and in no other.
    pub fn drop_own_logins(&mut self) {
        let names: Vec<_> = self.head.headers.keys().filter(|name| carries_credential(name)).cloned().collect();
        for name in names.into_iter().chain([hyper::header::COOKIE, HeaderName::from_static("sudo")]) {
            self.head.headers.remove(name);
        }
    }

    pub fn has_loan(&self) -> bool {
        self.loan.1.is_some()
    }

    /// Sends the request. The reply has no secret taken out yet.
    pub async fn send(&mut self, permit: &Permit) -> Result<Response<AnyBody>, Failure> {
        let is_download = permit.is_for_download();
        let mut headers =
            if is_download { downloads::passed_headers(&self.head.headers) } else { self.head.headers.clone() };
        client::strip_hop_headers(&mut headers);
        // Over another protocol no rule would hold, and no secret could be taken out.
        let is_socket =
            self.head.headers.get(UPGRADE).is_some_and(|name| name.as_bytes().eq_ignore_ascii_case(b"websocket"));
        if is_socket && self.is_masked {
            let reason = format!(
                "{} is lent a credential, which Corral could not keep out of a WebSocket. Use env.pass for that.",
                self.site.host
            );
            return Err(self.refuse("request", reason));
        }
        if is_socket && !is_download {
            headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
            headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
        }
        if self.head.version == hyper::Version::HTTP_2 {
            headers.extend(self.head.headers.get(TE).map(|trailers| (TE, trailers.clone())));
        }
        let body = match &self.whole_body {
            Some(bytes) => whole(bytes.clone()),
            None => std::mem::replace(&mut self.body, whole("")),
        };
        let query = self.head.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
        let target = format!("{}{query}", self.path.as_str());
        let mut response = self.request(permit, self.head.method.clone(), &target, headers, body).await?;
        if is_download {
            response.headers_mut().remove(SET_COOKIE);
        }
        let was_withheld = is_download && self.head.headers.keys().any(carries_credential);
        if was_withheld && [StatusCode::UNAUTHORIZED, StatusCode::FORBIDDEN].contains(&response.status()) {
            let reason = format!(
                "{} wants a login, and the job's own was kept back, because it is for downloads only. The policy's owner can lend one under [credentials], or name its variable in env.pass.",
                self.site.host
            );
            return Err(self.refuse("network.fetch_domains", reason));
        }
        Ok(response)
    }

    /// Asks the same server for something else, with what has been lent.
    pub async fn fetch(&self, permit: &Permit, target: &str) -> Result<Response<AnyBody>, Failure> {
        let mut own = permit.clone();
        own.0.event.method = Some(Method::GET.to_string());
        own.0.event.path = target.split('?').next().map(str::to_owned);
        let agent = self.head.headers.get_all(hyper::header::USER_AGENT).iter();
        let headers = agent.map(|value| (hyper::header::USER_AGENT, value.clone())).collect();
        self.request(&own, Method::GET, target, headers, whole("")).await
    }

    async fn request(
        &self,
        Permit(leave): &Permit,
        method: Method,
        target: &str,
        mut headers: HeaderMap,
        body: AnyBody,
    ) -> Result<Response<AnyBody>, Failure> {
        headers.remove(HOST);
        headers.remove(EXPECT);
        headers.extend(self.loan.0.clone());
        let takes_gzip = headers
            .get(ACCEPT_ENCODING)
            .and_then(|value| value.to_str().ok())
            .is_some_and(|list| list.contains("gzip"));
        if self.is_masked {
            // A secret cannot be found in a part of a reply, or in any other packing.
            headers.insert(ACCEPT_ENCODING, HeaderValue::from_static(if takes_gzip { "gzip" } else { "identity" }));
            headers.remove(RANGE);
        }
        let mut request = Request::new(body);
        *request.uri_mut() = format!("{}{target}", self.site).parse().map_err(|_| Error::Url)?;
        *request.method_mut() = method;
        *request.headers_mut() = headers;
        let mut leave = leave.clone();
        leave.event.credential.clone_from(&self.loan.1);
        if let Some(audit::Network { decided_by, approver, reason, rule, source, .. }) = self.approval.clone() {
            leave.event = audit::Network { decided_by, approver, reason, rule, source, ..leave.event };
        }
        let response = self.server.send(self.egress_policy, &self.site, leave, request).await?;
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            return Ok(response);
        }
        let response = client::relayed(response);
        if self.is_masked { self.searchable(response, takes_gzip) } else { Ok(response) }
    }

    /// Unpacks a reply, as the client would have. One that it would have kept packed cannot be both searched and left whole.
    fn searchable(&self, mut response: Response<AnyBody>, takes_gzip: bool) -> Result<Response<AnyBody>, Failure> {
        response.headers_mut().remove(ACCEPT_RANGES);
        let packing = response.headers_mut().remove(CONTENT_ENCODING).filter(|name| name != "identity");
        let Some(packing) = packing.filter(|_| response.body().size_hint().exact() != Some(0)) else {
            return Ok(response);
        };
        if !takes_gzip || !packing.as_bytes().eq_ignore_ascii_case(b"gzip") {
            let reason = format!(
                "{} is lent a credential, and sent a Content-Encoding that was not asked for, in which Corral cannot look for that. Accept gzip, as `curl --compressed` does, or use env.pass.",
                self.site.host
            );
            return Err(self.refuse("request", reason));
        }
        response.headers_mut().remove(CONTENT_LENGTH);
        Ok(response.map(Unzipped::body))
    }
}
