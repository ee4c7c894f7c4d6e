use crate::Route;
use crate::route::Family;

/// When more routes than this have trouble, either a whole host has, or its paths hold names.
const MOST_ROUTES: usize = 64;
/// Any further hosts share the last family.
const MOST_FAMILIES: usize = 64;

/// What is known about each route that has had trouble.
///
/// Once the table is full, the further routes of a host share one entry. It stands for every route
/// that has what they all have in common, such as `/users/*/posts`.
#[derive(Debug, Default)]
pub struct RouteTable<V> {
    routes: Vec<(Route, V)>,
    families: Vec<(Family, V)>,
}

impl<V: Default> RouteTable<V> {
    fn position(&self, route: Route) -> Option<usize> {
        self.routes.iter().position(|(known, _)| *known == route)
    }

    fn family_of_host(&self, route: Route) -> Option<usize> {
        let own = self.families.iter().position(|(family, _)| family.has_host_of(route));
        own.or((self.families.len() == MOST_FAMILIES).then_some(MOST_FAMILIES - 1))
    }

    /// The entry that stands for `route`, if there is one.
    pub fn get(&mut self, route: Route) -> Option<&mut V> {
        if let Some(position) = self.position(route) {
            return Some(&mut self.routes[position].1);
        }
        let position = self.family_of_host(route)?;
        let (family, value) = &mut self.families[position];
        family.includes(route).then_some(value)
    }

    /// The entry that stands for `route`, which is made if there is none.
    pub fn entry(&mut self, route: Route) -> &mut V {
        let position = self.position(route).unwrap_or(self.routes.len());
        if position < MOST_ROUTES {
            if position == self.routes.len() {
                self.routes.push((route, V::default()));
            }
            return &mut self.routes[position].1;
        }
        let position = self.family_of_host(route).unwrap_or(self.families.len());
        if position == self.families.len() {
            self.families.push((Family::of(route), V::default()));
        }
        let (family, value) = &mut self.families[position];
        family.add(route);
        value
    }

    /// How many routes have an entry of their own.
    pub fn count(&self) -> u64 {
        self.routes.len() as u64
    }

    /// Forgets every route.
    pub fn clear(&mut self) {
        self.routes.clear();
        self.families.clear();
    }
}
