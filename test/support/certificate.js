// A self-signed X.509 certificate for 127.0.0.1, made anew so that no private key is in the repository.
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

function selfSigned() {
  const { publicKey, privateKey } = generateKeyPairSync('ec', { namedCurve: 'P-256' });
  const ecdsaWithSha256 = sequence(oid('2a8648ce3d040302'));
  const commonName = sequence(der(0x31, sequence(oid('550403'), der(0x0c, Buffer.from('test')))));
  const loopback = sequence(oid('551d11'), der(0x04, sequence(der(0x87, hex('7f000001')))));
  const signed = sequence(
    der(0xa0, der(0x02, hex('02'))), // version 3
    der(0x02, hex('01')), // serial number
    ecdsaWithSha256,
    commonName,
    sequence(time('200101000000Z'), time('491231000000Z')),
    commonName,
    publicKey.export({ type: 'spki', format: 'der' }),
    der(0xa3, sequence(loopback)),
  );
  const signature = der(0x03, hex('00'), sign('sha256', signed, privateKey));
  return {
    cert: `${new X509Certificate(sequence(signed, ecdsaWithSha256, signature))}`,
    key: privateKey.export({ type: 'pkcs8', format: 'pem' }),
  };
}

/** The paths of a new certificate and its key. */
export function certificateFiles() {
  const folder = tempFolder();
  return Object.entries(selfSigned()).map(([name, pem]) => {
    writeFileSync(join(folder, name), pem);
    return join(folder, name);
  });
}
