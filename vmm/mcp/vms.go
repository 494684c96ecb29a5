package mcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/ramify-vmm/ramify/vmm/api"
)

type inVM struct {
	VM string `json:"vm" jsonschema:"the VM's name, such as vm1"`
}

type createInput struct {
	Image string `json:"image,omitempty" jsonschema:"leave it out for the server's choice; base has bash, git, curl, python and apt"`
}

func (s *session) create(ctx context.Context, in createInput) (inVM, error) {
	made, err := s.make(ctx, vmKind, 1, "", func(name string) ([]string, error) {
		req := s.Request
		req.Name, req.Image = name, cmp.Or(strings.TrimSpace(in.Image), req.Image)
		vm, err := s.Create(ctx, req)
		return []string{vm.ID}, err
	})
	if err != nil {
		return inVM{}, err
	}
	return inVM{made[0].name}, nil
}

type branchInput struct {
	inVM
	Count int `json:"count,omitempty" jsonschema:"how many copies to make; 1 by default"`
}

type branchOutput struct {
	VMs []string `json:"vms"`
}

func (s *session) branchOf(ctx context.Context, vm string, n int) ([]object, error) {
	source, err := s.find(vm, vmKind)
	if err != nil {
		return nil, err
	}
	return s.make(ctx, vmKind, n, source.name, func(name string) ([]string, error) {
		b, err := s.Client.Branch(ctx, source.ref, api.BranchRequest{N: n, Name: name})
		return b.Children, err
	})
}

func (s *session) branch(ctx context.Context, in branchInput) (out branchOutput, _ error) {
	children, err := s.branchOf(ctx, in.VM, cmp.Or(in.Count, 1))
	for _, child := range children {
		out.VMs = append(out.VMs, child.name)
	}
	return out, err
}

type atCheckpoint struct {
	Checkpoint string `json:"checkpoint" jsonschema:"the checkpoint's name, such as checkpoint1"`
}

func (s *session) checkpoint(ctx context.Context, in inVM) (atCheckpoint, error) {
	vm, err := s.find(in.VM, vmKind)
	if err != nil {
		return atCheckpoint{}, err
	}
	made, err := s.make(ctx, checkpointKind, 1, vm.name, func(tag string) ([]string, error) {
		_, err := s.Client.Branch(ctx, vm.ref, api.BranchRequest{Tag: tag})
		return []string{tag}, err
	})
	if err != nil {
		return atCheckpoint{}, err
	}
	return atCheckpoint{made[0].name}, nil
}

type rollbackInput struct {
	inVM
	atCheckpoint
}

func (s *session) rollback(ctx context.Context, in rollbackInput) (rollbackInput, error) {
	vm, noVM := s.find(in.VM, vmKind)
	checkpoint, noCheckpoint := s.find(in.Checkpoint, checkpointKind)
	if err := cmp.Or(noVM, noCheckpoint); err != nil {
		return in, err
	}
	_, err := s.Client.Rollback(ctx, vm.ref, checkpoint.ref)
	return in, err
}

type publishInput struct {
	inVM
	Port uint16 `json:"port" jsonschema:"the port on which a server in the VM listens"`
}

type publishOutput struct {
	Address string `json:"address"`
}

func (s *session) publish(ctx context.Context, in publishInput) (out publishOutput, _ error) {
	vm, err := s.find(in.VM, vmKind)
	if err != nil {
		return out, err
	}
	updated, err := s.Client.Update(ctx, vm.ref, api.UpdateRequest{Network: api.Network{Publish: []string{strconv.Itoa(int(in.Port))}}})
	for _, port := range updated.Ports {
		if port.Guest == in.Port {
			out.Address = port.Host.String()
		}
	}
	return out, err
}

type listed struct {
	Name  string `json:"name"`
	From  string `json:"from,omitempty"`
	State string `json:"state,omitempty"`
	Image string `json:"image,omitempty"`
	// Ports has the address of each published one.
	Ports  map[string]string `json:"ports,omitempty"`
	KeptAs string            `json:"kept_as,omitempty"`
}

type listOutput struct {
	VMs         []listed `json:"vms"`
	Checkpoints []listed `json:"checkpoints"`
}

func (s *session) list(ctx context.Context, _ struct{}) (listOutput, error) {
	out := listOutput{[]listed{}, []listed{}}
	for _, o := range s.all() {
		item := listed{Name: o.name, From: o.from, Ports: map[string]string{}}
		if o.kind == checkpointKind {
			out.Checkpoints = append(out.Checkpoints, item)
			continue
		}
		vm, err := s.Client.Sandbox(ctx, o.ref)
		if err != nil && !api.HasCode(err, api.CodeNotFound) {
			return out, err
		}
		if item.State, item.Image = cmp.Or(vm.State, "removed"), vm.Image; s.isKept(vm) {
			item.KeptAs = vm.Name
		}
		for _, port := range vm.Ports {
			item.Ports[strconv.Itoa(int(port.Guest))] = port.Host.String()
		}
		out.VMs = append(out.VMs, item)
	}
	return out, nil
}

type keepInput struct {
	inVM
	Name string `json:"name" jsonschema:"the name for the user, of letters, digits and dashes; the tools go on taking the old one"`
}

func (s *session) keep(ctx context.Context, in keepInput) (keepInput, error) {
	vm, err := s.find(in.VM, vmKind)
	if err == nil && strings.HasPrefix(in.Name, "mcp-") {
		err = errors.New("names that begin with mcp- end with a connection; choose another")
	}
	if err == nil {
		_, err = s.Client.Rename(ctx, vm.ref, in.Name)
	}
	return in, err
}

type removal struct {
	Names []string `json:"names" jsonschema:"the names of VMs and checkpoints"`
}

func (s *session) remove(ctx context.Context, in removal) (removal, error) {
	var objects []object
	for _, name := range in.Names {
		o, err := s.find(name, vmKind, checkpointKind)
		if err != nil {
			return in, fmt.Errorf("nothing was removed: %w", err)
		}
		objects = append(objects, o)
	}
	var failures error
	for _, o := range objects {
		failures = errors.Join(failures, s.delete(ctx, o))
	}
	return in, failures
}
