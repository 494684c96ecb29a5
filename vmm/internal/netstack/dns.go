package netstack

import (
	"context"
	"errors"
	"io/fs"
	"strings"

	"golang.org/x/net/dns/dnsmessage"
	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv4"

	"github.com/ramify-vmm/ramify/guest/wire"
)

const (
	dnsPort    = 53
	maxQueries = 64
	// maxMessage is what every resolver takes over UDP (RFC 1035, section 2.3.4), and
	// maxAnswers what fits in it beside the longest name. So none needs TCP.
	maxMessage = 512
	maxAnswers = 15
	// answerTTL is in seconds. The host's resolver does not tell the real one.
	answerTTL = 30
)

func (s *session) startDNS() error {
	conn, err := gonet.DialUDP(s.stack, new(fullAddress(wire.ResolverAddr(), dnsPort)), nil, ipv4.ProtocolNumber)
	if err != nil {
		return err
	}
	context.AfterFunc(s.life, func() { _ = conn.Close() })
	go func() {
		for s.life.Err() == nil {
			query := make([]byte, maxMessage)
			n, client, err := conn.ReadFrom(query)
			if err != nil {
				continue
			}
			if _, ok := s.queries.take(maxQueries); !ok {
				continue // the guest asks again
			}
			go func() {
				defer s.queries.free()
				ctx, cancel := context.WithTimeout(s.life, brokerTimeout)
				defer cancel()
				if reply := answer(ctx, s.broker, query[:n]); reply != nil {
					_, _ = conn.WriteTo(reply, client) // a datagram may be lost
				}
			}()
		}
	}()
	return nil
}

// answer returns nil for what is no query. Only a name ever leaves, never the guest's own message.
func answer(ctx context.Context, broker Broker, query []byte) []byte {
	var parser dnsmessage.Parser
	head, err := parser.Start(query)
	if err != nil || head.Response {
		return nil
	}
	reply := dnsmessage.Message{Header: dnsmessage.Header{
		ID: head.ID, OpCode: head.OpCode, Response: true, RecursionDesired: head.RecursionDesired, RecursionAvailable: true,
	}}
	if question, err := parser.Question(); err != nil {
		reply.RCode = dnsmessage.RCodeFormatError
	} else if reply.Questions = []dnsmessage.Question{question}; head.OpCode != 0 || question.Class != dnsmessage.ClassINET {
		reply.RCode = dnsmessage.RCodeNotImplemented
	} else if question.Type == dnsmessage.TypeA {
		// Any other type gets an empty answer, which unlike an error makes no resolver try again.
		reply.Answers, reply.RCode = lookUp(ctx, broker, question.Name)
	}
	packed, _ := reply.Pack() // nil for a name that can be read but not written
	return packed
}

func lookUp(ctx context.Context, broker Broker, name dnsmessage.Name) (answers []dnsmessage.Resource, _ dnsmessage.RCode) {
	addrs, err := broker.Resolve(ctx, strings.TrimSuffix(name.String(), "."))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, dnsmessage.RCodeNameError
	} else if err != nil {
		return nil, dnsmessage.RCodeServerFailure
	}
	for _, addr := range addrs {
		if addr.Is4() && len(answers) < maxAnswers {
			answers = append(answers, dnsmessage.Resource{
				Header: dnsmessage.ResourceHeader{Name: name, Class: dnsmessage.ClassINET, TTL: answerTTL},
				Body:   &dnsmessage.AResource{A: addr.As4()},
			})
		}
	}
	return answers, dnsmessage.RCodeSuccess
}
