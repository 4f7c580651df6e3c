//! HTTP: the routes, and the headers of every response.

use std::convert::Infallible;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, stream::FuturesUnordered};
use http::header::{self, HeaderName};
use http::{HeaderValue, Method, Request, StatusCode};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};

use super::guard::Verdict;
use super::links::{self, Query};
use super::pages::{self, Page};
use super::{Ui, actions};

const MAX_FORM_BYTES: usize = 16 << 10;
/// Keeps the loop from spinning while the process has no file descriptor left.
const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(100);
const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";
const COMMON_HEADERS: [(HeaderName, &str); 4] = [
    (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY),
    // The address has the token. With `no-referrer`, a browser would send forms without their origin.
    (header::REFERRER_POLICY, "same-origin"),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::CACHE_CONTROL, "no-store"),
];

type Response = http::Response<Full<Bytes>>;

pub async fn accept(ui: &Ui) -> Infallible {
    let mut connections = FuturesUnordered::new();
    loop {
        tokio::select! {
            Some(_) = connections.next() => {}
            accepted = ui.listener.accept() => match accepted {
                Ok((socket, _)) => {
                    let service = service_fn(|request| respond(ui, request));
                    let mut http = http1::Builder::new();
                    // With `half_close`, an action runs to its end even if the user leaves the page.
                    http.timer(TokioTimer::new()).half_close(true);
                    connections.push(http.serve_connection(TokioIo::new(socket), service));
                }
                Err(_) => tokio::time::sleep(PAUSE_AFTER_FAILED_ACCEPT).await,
            },
        }
    }
}

async fn respond(ui: &Ui, request: Request<Incoming>) -> Result<Response, Infallible> {
    let (head, body) = request.into_parts();
    let mut response = match (ui.guard.check(&head.method, head.uri.path(), &head.headers), &head.method) {
        (Verdict::Refuse(why), _) => text(StatusCode::FORBIDDEN, why),
        (Verdict::RedirectToRoot, _) => redirect(&ui.guard.root()),
        (Verdict::Admit(path), &Method::GET) => get(ui, path, &Query::parse(head.uri.query().unwrap_or(""))).await,
        (Verdict::Admit(links::ACTION), &Method::POST) => post(ui, body).await,
        (Verdict::Admit(_), _) => text(StatusCode::METHOD_NOT_ALLOWED, "This address takes only GET."),
    };
    let known_version = head.headers.get(header::IF_NONE_MATCH);
    if known_version.is_some() && known_version == response.headers().get(header::ETAG) {
        *response.status_mut() = StatusCode::NOT_MODIFIED;
        *response.body_mut() = Full::default();
    }
    response.headers_mut().extend(COMMON_HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
    Ok(response)
}

async fn get(ui: &Ui, path: &str, query: &Query) -> Response {
    let asset = |content_type, content: &'static str| with_body(StatusCode::OK, content_type, content.into());
    let page = match path {
        "style.css" => return asset("text/css; charset=utf-8", include_str!("assets/style.css")),
        "live.js" => return asset("text/javascript; charset=utf-8", include_str!("assets/live.js")),
        "icon.svg" => return asset("image/svg+xml", include_str!("assets/icon.svg")),
        "" => pages::fleet::render(ui, query),
        links::BUNDLE => pages::bundle::render(ui, query).await,
        links::WORK => pages::work::render(ui, query).await,
        links::MEMBER => pages::member::render(ui, query),
        links::ACTORS => pages::actors::render(ui, query).await,
        links::ACTION => pages::confirm::question(query, actions::explain(ui, query).await),
        _ if path.contains('/') => return redirect(&ui.guard.root()),
        _ => Page::not_found("There is no such page."),
    };
    html(ui, page, query)
}

async fn post(ui: &Ui, body: Incoming) -> Response {
    let Ok(form) = Limited::new(body, MAX_FORM_BYTES).collect().await else {
        return text(StatusCode::PAYLOAD_TOO_LARGE, "The form is incomplete, or has more than 16 KiB.");
    };
    let form = Query::parse(&String::from_utf8_lossy(&form.to_bytes()));
    match actions::perform(ui, &form).await {
        Ok(report) => redirect(&links::after_action(&form, report)),
        Err(refusal) => html(ui, pages::confirm::refused(&form, &refusal), &Query::default()),
    }
}

fn html(ui: &Ui, page: Page, query: &Query) -> Response {
    let status = page.status;
    let document = pages::document(ui, page, query).into_string();
    let version = format!("\"{:x}\"", BuildHasherDefault::<DefaultHasher>::default().hash_one(&document));
    with_header(with_body(status, "text/html; charset=utf-8", document.into()), header::ETAG, &version)
}

fn text(status: StatusCode, message: &'static str) -> Response {
    with_body(status, "text/plain; charset=utf-8", message.into())
}

fn redirect(location: &str) -> Response {
    with_header(text(StatusCode::SEE_OTHER, ""), header::LOCATION, location)
}

fn with_body(status: StatusCode, content_type: &str, body: Bytes) -> Response {
    let mut response = Response::new(Full::new(body));
    *response.status_mut() = status;
    with_header(response, header::CONTENT_TYPE, content_type)
}

fn with_header(mut response: Response, name: HeaderName, value: &str) -> Response {
    response.headers_mut().extend(HeaderValue::from_str(value).map(|value| (name, value)));
    response
}
