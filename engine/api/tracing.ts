/** Publishes each call on `node:diagnostics_channel`, as the tracing channel `settledb:call`. */
import { tracingChannel } from 'node:diagnostics_channel';

/** What the subscribers get. Node adds the call's `result` or `error` to it. */
export interface CallEvent {
  /** Such as `Collection.upsert`. */
  call: string;
  /** The store's folder, as an absolute path. */
  folder: string;
  /** As `scope.collection`. */
  collection?: string;
  key?: string;
  result?: unknown;
  error?: unknown;
}

/** @internal What a handle's calls are about. */
export type Subject = Pick<CallEvent, 'folder' | 'collection' | 'key'>;

type Method<Handle> = (this: Handle, ...args: unknown[]) => Promise<unknown>;
/** The names of the methods that give a promise. A scan is more than one, and traces itself. */
type CallNames<Handle> = keyof {
  [
    Name in keyof Handle as Handle[Name] extends (...args: never[]) => infer Result
      ? Result extends AsyncIterable<unknown>
        ? never
        : Result extends Promise<unknown>
          ? Extract<Name, string>
          : never
      : never
  ]: true;
};

const calls = tracingChannel<unknown, CallEvent>('settledb:call') as ReturnType<
  typeof tracingChannel<unknown, CallEvent>
> & {
  readonly hasSubscribers: boolean;
};

/** @internal */
export function isTracing(): boolean {
  return calls.hasSubscribers;
}

/** @internal */
export function trace<Result>(event: CallEvent, work: () => Promise<Result>): Promise<Result> {
  return calls.tracePromise(work, event) as unknown as Promise<Result>;
}

/**
 * @internal Has a class's calls traced. The compiler keeps `names` complete, and each says whether the
 * call's first argument is a document's key.
 */
export function traceCalls<Handle extends object>(
  title: string,
  prototype: Handle,
  subjectOf: (handle: Handle) => Subject,
  names: Record<CallNames<Handle>, 'key' | true>,
): void {
  const methods = prototype as Record<string, Method<Handle>>;
  for (const [name, first] of Object.entries(names)) {
    const method = methods[name]!;
    const traced = (handle: Handle, args: unknown[]): Promise<unknown> => {
      const event: CallEvent = { call: `${title}.${name}`, ...subjectOf(handle) };
      if (first === 'key' && typeof args[0] === 'string') event.key = args[0];
      return trace(event, () => method.apply(handle, args));
    };
    methods[name] = {
      [name](this: Handle, ...args: unknown[]): Promise<unknown> {
        return calls.hasSubscribers ? traced(this, [...args]) : method.apply(this, args);
      },
    }[name]!;
  }
}

/** @internal One event spans the iteration, from now until it ends, fails or is left. */
export function tracedIterator<Item>(
  event: CallEvent,
  iterator: AsyncIterableIterator<Item>,
): AsyncIterableIterator<Item> {
  let end!: () => void;
  let fail!: (error: unknown) => void;
  const ended = new Promise<void>((resolve, reject) => ([end, fail] = [resolve, reject]));
  // The caller of `next` gets the failure.
  trace(event, () => ended).catch(() => undefined);
  const follow = (step: Promise<IteratorResult<Item>>): Promise<IteratorResult<Item>> => {
    step.then(({ done }) => done && end(), fail);
    return step;
  };
  return {
    next: () => follow(iterator.next()),
    return: () => follow(iterator.return!()),
    [Symbol.asyncIterator]() {
      return this;
    },
  };
}
