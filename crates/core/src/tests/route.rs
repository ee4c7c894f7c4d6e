use crate::Route;

#[test]
fn route_is_the_host_the_method_and_the_path_without_its_ids() {
    let get = |path| Route::http("shop", "GET", path);
    for same in ["/orders/18/items", "//orders/9f1c2e77-aa01/items/"] {
        assert_eq!(get("/orders/17/items"), get(same), "{same}");
    }
    let others =
        ["/orders/items", "/orders/17", "/v2/orders", "/v3/orders", "/orders/v2", "/ordersv2", ""];
    let mut routes = others.map(get).to_vec();
    routes.extend([
        Route::http("shop", "PUT", "/orders/17"),
        Route::http("bank", "GET", "/orders/17"),
    ]);
    assert_eq!(routes.iter().collect::<std::collections::HashSet<_>>().len(), routes.len());
    assert_eq!(get("/a").host(), get("/b").host());
    assert_ne!(get("/a").host(), Route::http("bank", "GET", "/a").host());
}

#[test]
fn routes_that_differ_by_one_letter_or_in_their_order_are_told_apart() {
    let names = ["a", "b", "ab", "ba", "v1", "v2", "order", "orders", "accounts", "accountz", "7"];
    let mut paths = vec![String::new()];
    for depth in 0..3 {
        let longest = paths.iter().filter(|path| path.matches('/').count() == depth);
        let longer = longest.flat_map(|path| names.map(|name| format!("{path}/{name}")));
        paths.extend(longer.collect::<Vec<_>>());
    }
    let routes = ["GET", "PUT", "POST"]
        .iter()
        .flat_map(|method| paths.iter().map(|path| Route::http("shop", method, path)));
    assert_eq!(routes.collect::<std::collections::HashSet<_>>().len(), 3 * paths.len());
}
