use crate::Route;

/// When more routes than this have trouble, either the whole host has, or its paths hold names.
const MOST_ROUTES: usize = 64;

/// What is known about each route that has had trouble. Once the table is full, all further routes
/// share one entry.
#[derive(Debug, Default)]
pub struct RouteTable<V> {
    routes: Vec<(Route, V)>,
    others: Option<V>,
}

impl<V: Default> RouteTable<V> {
    fn position(&self, route: Route) -> Option<usize> {
        self.routes.iter().position(|(known, _)| *known == route)
    }

    /// The entry that stands for `route`, if there is one.
    pub fn get(&mut self, route: Route) -> Option<&mut V> {
        match self.position(route) {
            Some(position) => Some(&mut self.routes[position].1),
            None => self.others.as_mut(),
        }
    }

    /// The entry that stands for `route`, which is made if there is none.
    pub fn entry(&mut self, route: Route) -> &mut V {
        let position = self.position(route).unwrap_or(self.routes.len());
        if position == MOST_ROUTES {
            return self.others.get_or_insert_default();
        }
        if position == self.routes.len() {
            self.routes.push((route, V::default()));
        }
        &mut self.routes[position].1
    }

    /// How many routes have an entry of their own.
    pub fn count(&self) -> u64 {
        self.routes.len() as u64
    }

    /// Forgets every route.
    pub fn clear(&mut self) {
        self.routes.clear();
        self.others = None;
    }
}
