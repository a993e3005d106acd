//go:build linux

package runtime

import (
	"context"
	"encoding/base64"
	"errors"
	"runtime/debug"
	"strconv"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"proa.dev/proa/internal/node/runtime/image"
)

func (s *service) PullImage(ctx context.Context, req *cri.PullImageRequest) (*cri.PullImageResponse, error) {
	if err := checkHandler(req.GetImage().GetRuntimeHandler()); err != nil {
		return nil, err
	}
	credentials, err := credentialsOf(req.Auth)
	if err != nil {
		return nil, err
	}
	latest, err := readConfig(s.config.RunDir)
	if err != nil {
		return nil, err
	}
	_, missing := s.images.Find(req.GetImage().GetImage())
	img, err := s.images.Pull(ctx, req.GetImage().GetImage(), credentials, latest.registries())
	if err != nil {
		return nil, err
	}
	if missing != nil {
		go debug.FreeOSMemory() // decompression takes far more than an idle daemon needs
	}
	return &cri.PullImageResponse{ImageRef: img.ID}, nil
}

func credentialsOf(auth *cri.AuthConfig) (authn.AuthConfig, error) {
	credentials := authn.AuthConfig{
		Username: auth.GetUsername(), Password: auth.GetPassword(), IdentityToken: auth.GetIdentityToken(), RegistryToken: auth.GetRegistryToken(),
	}
	if credentials.Username == "" && auth.GetAuth() != "" {
		pair, err := base64.StdEncoding.DecodeString(auth.Auth)
		var ok bool
		if credentials.Username, credentials.Password, ok = strings.Cut(string(pair), ":"); err != nil || !ok {
			return authn.AuthConfig{}, invalid("the pull secret's auth field is not user:password in base64")
		}
	}
	return credentials, nil
}

func imageError(err error) error {
	if errors.Is(err, image.ErrNotFound) {
		return status.Error(codes.NotFound, err.Error())
	}
	return err
}

// describeImage marks imported images as pinned, which tells an agent's collector to spare them.
func describeImage(img image.Image) *cri.Image {
	described := &cri.Image{
		Id: img.ID, RepoTags: img.Tags, RepoDigests: img.Digests, Spec: &cri.ImageSpec{Image: img.ID}, Pinned: img.Pinned(),
		Size: uint64(max(img.Size, 1)), // a kubelet takes zero for a broken image
	}
	user, _, _ := strings.Cut(img.Defaults.User, ":")
	if uid, err := strconv.ParseInt(user, 10, 64); err == nil {
		described.Uid = &cri.Int64Value{Value: uid}
	} else {
		described.Username = user
	}
	return described
}

// ImageStatus answers with no image, and no error, if the node lacks it.
func (s *service) ImageStatus(_ context.Context, req *cri.ImageStatusRequest) (*cri.ImageStatusResponse, error) {
	img, err := s.images.Find(req.GetImage().GetImage())
	if err != nil {
		return &cri.ImageStatusResponse{}, unlessNotFound(imageError(err))
	}
	return &cri.ImageStatusResponse{Image: describeImage(img)}, nil
}

func (s *service) ListImages(_ context.Context, req *cri.ListImagesRequest) (*cri.ListImagesResponse, error) {
	images, err := s.images.List()
	if name := req.GetFilter().GetImage().GetImage(); name != "" {
		img, err := s.images.Find(name)
		if err != nil {
			return &cri.ListImagesResponse{}, unlessNotFound(imageError(err))
		}
		images = []image.Image{img}
	}
	resp := &cri.ListImagesResponse{}
	for _, img := range images {
		resp.Images = append(resp.Images, describeImage(img))
	}
	return resp, err
}

func (s *service) StreamImages(req *cri.StreamImagesRequest, stream cri.ImageService_StreamImagesServer) error {
	list, err := s.ListImages(stream.Context(), &cri.ListImagesRequest{Filter: req.Filter})
	if err != nil {
		return err
	}
	return inBatches(list.Images, func(batch []*cri.Image) error { return stream.Send(&cri.StreamImagesResponse{Images: batch}) })
}

func (s *service) RemoveImage(_ context.Context, req *cri.RemoveImageRequest) (*cri.RemoveImageResponse, error) {
	return &cri.RemoveImageResponse{}, unlessNotFound(imageError(s.images.Remove(req.GetImage().GetImage())))
}

// ImageFsInfo names one file system for both images and writable layers, since they share Dir.
func (s *service) ImageFsInfo(context.Context, *cri.ImageFsInfoRequest) (*cri.ImageFsInfoResponse, error) {
	usage := []*cri.FilesystemUsage{s.imageUsage.of(s.images.LayersDir(), s.config.Dir)}
	return &cri.ImageFsInfoResponse{ImageFilesystems: usage, ContainerFilesystems: usage}, nil
}
