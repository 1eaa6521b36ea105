package service

import (
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/ratelimitd/ratelimitd/gen/ratelimitd/v1"
	"github.com/ratelimitd/ratelimitd/internal/accounts"
	"github.com/ratelimitd/ratelimitd/internal/descriptor"
	"github.com/ratelimitd/ratelimitd/internal/invalid"
	"github.com/ratelimitd/ratelimitd/internal/store"
)

// about is a message that names one descriptor.
type about interface {
	GetDomain() string
	GetEntries() []*pb.Entry
}

func subjectOf(r about) (descriptor.Subject, error) {
	subject := descriptor.Subject{Domain: r.GetDomain()}
	for _, entry := range r.GetEntries() {
		stored := descriptor.StoredEntry{Key: entry.GetKey(), Value: entry.GetValue()}
		if entry.GetDigest() != "" {
			err := stored.Digest.UnmarshalText([]byte(entry.GetDigest()))
			if err != nil || !stored.IsDigest() || stored.Value != "" {
				return descriptor.Subject{}, invalid.Error("an entry has either a value or a digest of 32 hexadecimal digits")
			}
		}
		subject.Entries = append(subject.Entries, stored)
	}
	return subject, nil
}

func sizeOf(message *pb.Override) (accounts.Size, error) {
	size := accounts.Size{Limit: message.GetLimit(), Amount: message.GetAmount(), Burst: message.GetBurst()}
	if message.GetExpires() == nil {
		return size, nil
	}
	if !message.GetExpires().IsValid() {
		return accounts.Size{}, invalid.Error("expires is not a valid time")
	}
	size.Expires = message.GetExpires().AsTime()
	return size, nil
}

func importedOf(message *pb.Record) (accounts.Imported, error) {
	subject, err := subjectOf(message)
	if err != nil {
		return accounts.Imported{}, err
	}
	record := accounts.Imported{Subject: subject, Plan: message.GetPlan(), AnchorDay: int(message.GetAnchorDay())}
	for _, override := range message.GetOverrides() {
		size, err := sizeOf(override)
		if err != nil {
			return accounts.Imported{}, err
		}
		record.Overrides = append(record.Overrides, size)
	}
	return record, nil
}

func recordMessage(view accounts.View) *pb.Record {
	message := &pb.Record{
		Domain:      view.Subject.Domain,
		Plan:        view.Plan,
		PlanUnknown: view.PlanIsLost,
		AnchorDay:   uint32(view.AnchorDay),
		Overrides:   sizeMessages(view.Overrides),
		TopUps:      sizeMessages(view.TopUps),
		Ban:         banMessage(view.Ban),
	}
	for _, stored := range view.Subject.Entries {
		entry := &pb.Entry{Key: stored.Key, Value: stored.Value}
		if stored.IsDigest() {
			entry.Digest = stored.Digest.String()
		}
		message.Entries = append(message.Entries, entry)
	}
	return message
}

func sizeMessages(sizes []accounts.Size) (messages []*pb.Override) {
	for _, size := range sizes {
		message := &pb.Override{Limit: size.Limit, Amount: size.Amount, Burst: size.Burst}
		if !size.Expires.IsZero() {
			message.Expires = timestamppb.New(size.Expires)
		}
		messages = append(messages, message)
	}
	return messages
}

func banMessage(ban *store.Ban) *pb.Ban {
	if ban == nil {
		return nil
	}
	return &pb.Ban{Until: timestamppb.New(ban.Until), Challenge: ban.Challenge, Limit: ban.Limit}
}
