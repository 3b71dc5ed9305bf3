/** From hello to a selected bucket, and what a client asks about the bucket as a whole. */
import { DEFAULT_NAME, findCollection } from '../../store/index.js';
import { SCRAM_HASHES } from '../credentials.js';
import { errorMapOf } from '../protocol/error-map.js';
import { jsonReply, type Request, writeUint64 } from '../protocol/frame.js';
import { Refusal, Status } from '../protocol/status.js';
import { Feature, type Session } from '../session.js';

/** It carries the password as it is, so it is offered only under TLS. */
const PLAIN: string = 'PLAIN';

export function hello(request: Request, session: Session): Buffer {
  const { value: asked } = request;
  if (asked.length % 2 !== 0) throw new Refusal(Status.Invalid, 'a feature takes two bytes');
  const granted = new Set<Feature>();
  for (let at = 0; at < asked.length; at += 2) {
    if (asked.readUInt16BE(at) in Feature) granted.add(asked.readUInt16BE(at));
  }
  session.features = granted;
  const value = Buffer.from([...granted].flatMap((feature) => [feature >> 8, feature & 0xff]));
  return session.reply(request, { value });
}

/** The value is the highest version that the client reads, as u16. */
export function errorMap(request: Request, session: Session): Buffer {
  const version = request.value.at(-1) === 1 ? 1 : 2;
  return session.reply(request, jsonReply(errorMapOf(version)));
}

export function listMechanisms(request: Request, session: Session): Buffer {
  const names = [...SCRAM_HASHES.keys(), ...(session.service.settings.tls ? [PLAIN] : [])];
  return session.reply(request, { value: Buffer.from(names.join(' ')) });
}

export function startLogin(request: Request, session: Session): Buffer {
  const { credentials, tls } = session.service.settings;
  const message = request.value.toString();
  if (request.keyText === PLAIN) {
    if (tls === undefined) throw refuseLogin(session, 'PLAIN needs TLS: use SCRAM-SHA512');
    const [, username = '', password = ''] = message.split('\0');
    if (!credentials.accepts(username, password)) throw refuseLogin(session);
    session.login = 'done';
    return session.reply(request);
  }
  const hash = SCRAM_HASHES.get(request.keyText);
  if (hash === undefined) throw refuseLogin(session, 'the mechanism is unknown: use SCRAM-SHA512');
  session.scram = credentials.startScram(hash, message);
  if (session.scram === undefined) throw refuseLogin(session, 'the SCRAM message is malformed');
  const value = Buffer.from(session.scram.challenge);
  return session.reply(request, { status: Status.AuthContinue, value });
}

export function finishLogin(request: Request, session: Session): Buffer {
  const proof = session.scram?.finish(request.value.toString());
  session.scram = undefined;
  if (proof === undefined) throw refuseLogin(session);
  session.login = 'done';
  return session.reply(request, { value: Buffer.from(proof) });
}

function refuseLogin(session: Session, reason: string = 'wrong username or password'): Refusal {
  session.login = 'refused';
  session.service.counters.failedLogins++;
  return new Refusal(Status.AuthError, reason);
}

export function selectBucket(request: Request, session: Session): Buffer {
  const { bucketName } = session.service.settings;
  session.hasBucket = request.keyText === bucketName;
  if (session.hasBucket) return session.reply(request);
  throw new Refusal(Status.NoAccess, `the only bucket here is "${bucketName}"`);
}

export function getConfig(request: Request, session: Session): Buffer {
  return session.reply(request, { value: session.config(), isJson: true });
}

export function getManifest(request: Request, session: Session): Buffer {
  return session.reply(request, jsonReply(session.service.manifest()));
}

export function getCollectionId(request: Request, session: Session): Buffer {
  const [scope, name, ...rest] = request.value.toString().split('.');
  if (name === undefined || rest.length > 0) {
    throw new Refusal(Status.Invalid, "a collection is named as 'scope.collection'");
  }
  const { catalog } = session.service.backend;
  const { id } = findCollection(catalog, scope || DEFAULT_NAME, name || DEFAULT_NAME);
  const extras = Buffer.allocUnsafe(12);
  extras.writeUInt32BE(id, writeUint64(extras, catalog.uid, 0));
  return session.reply(request, { extras });
}
