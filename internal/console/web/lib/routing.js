// A namespace's routes, as people read and write them.

/** @typedef {{from: string, to: string, via?: string, start?: number}} Route */
/** @typedef {{routes: Route[], replicate?: string, primary?: string, durability: string, goal: string, regions: string[]}} Settings */
/** @typedef {{name: string, topics: number, settings: Settings | null}} Namespace */

/** The clusters that a route passes, from its first to its last. @param {Route} route @param {Route[]} all */
export function chainOf(route, all) {
  const chain = [route.to];
  for (let via = route.via; via && !chain.includes(via); via = all.find((r) => r.from === route.from && r.to === chain[0])?.via) chain.unshift(via);
  return [route.from, ...chain];
}

/** The routes as `longhaul namespace set --replicate` takes them. @param {Settings} settings */
export function planOf({ routes, replicate }) {
  if (replicate || routes.length === 0) return replicate ?? "none";
  const clusters = [...new Set(routes.flatMap((r) => [r.from, r.to]))].sort();
  if (routes.length === clusters.length * (clusters.length - 1) && !routes.some((r) => r.via)) return clusters.join(",");
  const chains = routes.map((r) => chainOf(r, routes).join(">"));
  // A chain stands for all of its parts.
  return chains.filter((chain) => !chains.some((other) => other !== chain && `>${other}>`.includes(`>${chain}>`))).join(",");
}

/** A plan with arrows. @param {string} plan */
export const drawn = (plan) => (plan.includes(">") ? plan.replaceAll(">", " → ").replaceAll(",", ", ") : plan.replaceAll(",", " ⇄ "));
