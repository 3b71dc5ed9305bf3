/** What a store tells the parts that keep something of their own in step with it. */

/** A listener must not throw, and must not write in the tick in which it is called. */
interface Listeners {
  /** A frame has reached the operating system. */
  written(): void;
  /** A sync of the log has ended. */
  synced(): void;
  /** Writes have stopped for good. */
  failed(): void;
  /** The lock file was deleted or touched, and has been written anew. */
  relocked(): void;
  /** `close` has been called. */
  closing(): void;
  /** Every write has been answered, and the log can still be read. `close` waits for the listener. */
  drained(): Promise<void>;
  /** The log is closed, and the folder is still held. `close` waits for the listener. */
  closed(): Promise<void>;
}

type EventName = keyof Listeners;
type Listener = () => unknown;

/** Unlike an EventEmitter, it removes one of thousands of listeners in constant time. */
export class StoreEvents {
  readonly #listeners: Partial<Record<EventName, Set<Listener>>> = {};

  /** Gives the function that stops the listening. */
  on<Name extends EventName>(names: Name | Name[], listener: Listeners[Name]): () => void {
    const sets = [names].flat().map((name) => (this.#listeners[name as Name] ??= new Set()));
    for (const set of sets) set.add(listener as Listener);
    return () => sets.forEach((set) => set.delete(listener as Listener));
  }

  emit(name: EventName): void {
    const listeners = this.#listeners[name];
    if (listeners !== undefined) for (const listener of listeners) listener();
  }

  async emitAndWait(name: 'drained' | 'closed'): Promise<void> {
    for (const listener of this.#listeners[name] ?? []) await listener();
  }
}
