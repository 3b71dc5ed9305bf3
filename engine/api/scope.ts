import { CollectionName } from '../store/index.js';
import { invalid } from './arguments.js';
import { CollectionRoute, type Route } from './route.js';
import { Collection } from './collection.js';
import type { AnyContent } from './results.js';

/** A named group of collections. Getting a handle does not check that it exists; using one does. */
export class Scope {
  readonly name: string;
  readonly #route: Route;

  /** @internal */
  constructor(route: Route, name: string) {
    if (typeof name !== 'string') throw invalid('a scope name', 'a string', name);
    this.name = name;
    this.#route = route;
  }

  collection<Content = AnyContent>(name: string): Collection<Content> {
    if (typeof name !== 'string') throw invalid('a collection name', 'a string', name);
    return new Collection(new CollectionRoute(this.#route, new CollectionName(this.name, name)));
  }
}
