// Keeps a client on loopback, whatever its defaults are, and resolves *.localhost as a browser does.
import dns from 'node:dns'
import net from 'node:net'

dns.lookup = (host, options, done = options) => {
  if (!/(^|\.)localhost$|^127\./.test(host)) return process.nextTick(done, new Error(`${host} is not on loopback`))
  process.nextTick(done, null, ...(options.all ? [[{ address: '127.0.0.1', family: 4 }]] : ['127.0.0.1', 4]))
}

const connect = net.Socket.prototype.connect
net.Socket.prototype.connect = function (...args) {
  const host = args.flat().map((arg) => arg?.host ?? arg).find((arg) => typeof arg === 'string' && net.isIP(arg))
  if (host && !/^127\.|^::1$/.test(host)) throw new Error(`${host} is not on loopback`)
  return connect.apply(this, args)
}
