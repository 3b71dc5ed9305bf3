// X.509 certificates for 127.0.0.1, made anew so that no private key is in the repository.
import { generateKeyPairSync, sign, X509Certificate } from 'node:crypto';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { tempFolder } from './store.js';

const hex = (text) => Buffer.from(text, 'hex');

/** Every part here is shorter than 65,536 bytes. */
function der(tag, ...parts) {
  const content = Buffer.concat(parts);
  const { length } = content;
  const size =
    length < 0x80 ? [length] : length < 0x100 ? [0x81, length] : [0x82, length >> 8, length];
  return Buffer.concat([Buffer.of(tag, ...size), content]);
}

const sequence = (...parts) => der(0x30, ...parts);
const oid = (bytes) => der(0x06, hex(bytes));
const time = (text) => der(0x17, Buffer.from(text));

const COMMON_NAME = '550403';
const ORGANISATION = '55040a';
const nameOf = (kind, text) =>
  sequence(der(0x31, sequence(oid(kind), der(0x0c, Buffer.from(text)))));

/** Without an `issuer` it signs itself. */
function certificate(name, { issuer, isAuthority = false } = {}) {
  const { publicKey, privateKey } = generateKeyPairSync('ec', { namedCurve: 'P-256' });
  const ecdsaWithSha256 = sequence(oid('2a8648ce3d040302'));
  const maySign = sequence(oid('551d13'), der(0x04, sequence(der(0x01, hex('ff')))));
  const loopback = sequence(oid('551d11'), der(0x04, sequence(der(0x87, hex('7f000001')))));
  const signed = sequence(
    der(0xa0, der(0x02, hex('02'))), // version 3
    der(0x02, hex('01')), // serial number
    ecdsaWithSha256,
    issuer?.name ?? name,
    sequence(time('200101000000Z'), time('491231000000Z')),
    name,
    publicKey.export({ type: 'spki', format: 'der' }),
    der(0xa3, sequence(isAuthority ? maySign : loopback)),
  );
  const signature = der(0x03, hex('00'), sign('sha256', signed, issuer?.key ?? privateKey));
  return {
    cert: `${new X509Certificate(sequence(signed, ecdsaWithSha256, signature))}`,
    key: privateKey.export({ type: 'pkcs8', format: 'pem' }),
  };
}

function filesOf(pems) {
  const folder = tempFolder();
  return Object.entries(pems).map(([name, pem]) => {
    writeFileSync(join(folder, name), pem);
    return join(folder, name);
  });
}

/** The paths of a new self-signed certificate and its key. */
export function certificateFiles() {
  return filesOf(certificate(nameOf(COMMON_NAME, 'test')));
}

/** The path of a new authority's certificate. `issue` gives those of one that it signs, and of its key. */
export function authority() {
  const name = nameOf(COMMON_NAME, 'authority');
  const { cert, key } = certificate(name, { isAuthority: true });
  const issue = (commonName) => {
    const subject = commonName ? nameOf(COMMON_NAME, commonName) : nameOf(ORGANISATION, 'test');
    return filesOf(certificate(subject, { issuer: { name, key } }));
  };
  return { file: filesOf({ cert })[0], issue };
}
